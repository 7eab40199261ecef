"""Changes the cluster's token on this host.

A server starts only with the token that encrypts the keys in its copy of the datastore, and that changes on all of them
at once. So while a rotation lasts, each server has both tokens, and tries the other after a failed start.
"""

from __future__ import annotations

import base64
import http.client
import json
import re
import shlex
import ssl
from contextlib import closing
from http import HTTPStatus

from ....._core.deadline import Deadline, NotYetError
from ....._core.errors import KubeError
from ....._k3s.settings import config_file
from ....._model.node import Role
from ....system.host import Host
from ....system.systemd import reload_units
from ..layout import NEW_TOKEN, OUR_UNIT, TOKEN_FOLDER
from . import installed, removal
from .damage import password_of
from .own_files import OwnFiles

_OLD_TOKEN, _PASSWORDS, _SCRIPT, _TRIED = (f"{TOKEN_FOLDER}/{name}" for name in ("old", "passwd", "choose", "tried"))
_CHOOSE = """\
umask 077
cd {folder} && test -s new || exit 0
# k3s takes it from the datastore again. One that has the other token would be fatal.
rm -f {passwords}
if test -e tried; then
    if grep -qxFf new {join}; then other=old; else other=new; fi
    {{ grep -v '^token:' {join}; cat $other; }} >join && sync join && mv join {join}
fi
touch tried
"""
_DROP_IN = f"{OUR_UNIT}\n[Service]\nExecStartPre=-/bin/sh {_SCRIPT}\nExecStartPost=-/bin/rm -f {_TRIED}\n"
_REQUEST_SECONDS = 60


class K3sTokenRotation:
    def __init__(self, host: Host, launch: installed.LaunchConfig, deadline: Deadline) -> None:
        self._host, self._launch, self._layout, self._deadline = host, launch, launch.layout, deadline

    def stage(self, token: str) -> None:
        host, layout = self._host, self._layout
        if host.has(NEW_TOKEN):
            return
        old = installed.token_in(host.read(layout.join)) or installed.server_token(host, self._launch)
        paths = {"folder": TOKEN_FOLDER, "passwords": layout.paths.passwords, "join": layout.join}
        host.write(_SCRIPT, _CHOOSE.format(**{name: shlex.quote(str(host.path(path))) for name, path in paths.items()}))
        host.write(_OLD_TOKEN, _line(old))
        host.write(_PASSWORDS, host.read(layout.paths.passwords) or "")
        host.write(layout.token_drop_in, _DROP_IN, 0o644)
        reload_units(host, self._deadline)
        # Without a token in its settings, k3s would take that of server/token, which a failed rotation has replaced.
        self._configure(old)
        host.write(NEW_TOKEN, _line(self._with_ca(token)))

    def rotate(self) -> None:
        """Makes the request of `k3s token rotate`, which would show the token on its command line."""
        old, new = (password_of(installed.token_in(self._host.read(path))) for path in (_OLD_TOKEN, NEW_TOKEN))

        def request() -> None:
            # k3s reads the old token from this file, and overwrites it before it changes the datastore.
            if passwords := self._host.read(_PASSWORDS):
                self._host.write(self._layout.paths.passwords, passwords)
            # It accepts only the token that it has started with.
            status, said = self._put(old, new)
            if status == HTTPStatus.UNAUTHORIZED:
                status, said = self._put(new, new)
            if status != HTTPStatus.OK:
                error = NotYetError if status == HTTPStatus.SERVICE_UNAVAILABLE else KubeError
                raise error(f"k3s has not rotated its token: {said.replace(old, '...').replace(new, '...')[:400]}")

        self._deadline.poll(request, "k3s to rotate its token", 1)

    def switch(self, token: str) -> None:
        full = self._with_ca(token)
        self._host.write(NEW_TOKEN, _line(full))
        self._host.remove(_TRIED)
        self._configure(full)

    def finish(self) -> None:
        new, used = (installed.token_in(self._host.read(path)) for path in (NEW_TOKEN, self._layout.join))
        if used != new:
            raise KubeError("k3s has not started with the new token, and runs with the old one.")
        removal.delete_staged_token(self._host, self._layout)
        reload_units(self._host, self._deadline)

    def _with_ca(self, token: str) -> str:
        """Returns the token in its full form if the node's present one has that, so that it goes on checking the CA."""
        present = installed.token_in(self._host.read(self._layout.join)) or self._launch.value("token")
        ca, user = re.match(r"K10[0-9a-f]+::", present), "node" if self._layout.role is Role.WORKER else "server"
        return f"{ca[0]}{user}:{token}" if ca else token

    def _configure(self, token: str) -> None:
        others = re.sub(r"(?m)^token:.*\n", "", OwnFiles(self._host).read(self._layout.join))
        OwnFiles(self._host).write({self._layout.join: others + _line(token)})

    def _put(self, password: str, new: str) -> tuple[int, str]:
        login = base64.b64encode(f"server:{password}".encode()).decode()
        headers, body = {"Authorization": f"Basic {login}"}, json.dumps({"newToken": new})
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        seconds = self._deadline.within(_REQUEST_SECONDS).remaining + 1
        try:
            context.load_verify_locations(self._host.path(self._layout.paths.server_ca))
            connection = http.client.HTTPSConnection(self._launch.supervisor, timeout=seconds, context=context)
            with closing(connection):
                connection.request("PUT", "/v1-k3s/token", body, headers)
                reply = connection.getresponse()
                return reply.status, reply.read().decode(errors="replace")
        except (OSError, http.client.HTTPException) as error:
            raise NotYetError(f"it does not answer ({error})") from error


def _line(token: str) -> str:
    return config_file({"token": token}).decode()
