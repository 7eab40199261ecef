"""Gives a user of a server a context for kubectl in ~/.kube/config.

The context only names a file with the admin's certificate. So the unit can copy a renewed one at each start, without
touching the kubeconfig. Every access to the user's home is made as that user, who may have put links there.
"""

from __future__ import annotations

import base64
import json
import os
import pwd
import shlex
import tempfile
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from ....._core.deadline import Deadline, attempt
from ....._core.errors import KubeError
from ....system.host import Host
from ....system.systemd import reload_units
from ..layout import KUBECTL_STATE, OUR_UNIT, Layout

_SCRIPT = KUBECTL_STATE.replace(".json", ".sh")
_PROFILE = "/etc/profile.d/evenkeel-kubectl.sh"
_FOLDER = ".kube/evenkeel-k3s"
# Without KUBECONFIG, k3s's kubectl reads the file that only root may read.
_PROFILE_TEXT = f"""\
{OUR_UNIT}
if [ -z "${{KUBECONFIG:-}}" ] && [ -r "$HOME/{_FOLDER}/client.pem" ]; then
    export KUBECONFIG="$HOME/.kube/config"
fi
"""
# Replaces the file $1, or the one that it links to, with standard input.
_WRITE = (
    'umask 077; mkdir -p "${1%/*}" && file=$(readlink -f "$1") && new=$(mktemp "$file.XXXXXX") && '
    'cat >"$new" && test -s "$new" && mv "$new" "$file" || { rm -f "$new"; exit 1; }'
)
_READ = 'test ! -e "$1" || cat "$1"'
_SECTIONS = ("clusters", "users", "contexts")
# Each of our three entries has the name, and the context refers to the other two by it.
_MENTIONS = 5
_HOME_SECONDS = 20
Config = dict[str, Any]
T = TypeVar("T")


def observe(host: Host, layout: Layout, deadline: Deadline) -> dict[str, Any]:
    """Returns the "user" who has been given a context, and whether all of it "works". Empty if nobody has."""
    state = _state(host)
    if not state:
        return {}
    works = attempt(lambda: _User(host, layout, state["user"], deadline.within(_HOME_SECONDS)).works(state["context"]))
    return {"user": state["user"], "works": bool(works)}


def provide(host: Host, layout: Layout, name: str, cluster: str, server: str, deadline: Deadline) -> None:
    """Gives a user the context, and takes it from any other. With no name, it is the user who has logged in."""
    name = name or os.environ.get("SUDO_USER") or pwd.getpwuid(os.getuid()).pw_name
    user = _User(host, layout, name, deadline)
    if _state(host).get("user") != name:
        remove(host, layout, deadline)
    # It comes first, so that a reset finds whatever an interrupted run has left.
    host.write(KUBECTL_STATE, json.dumps({"user": name, "context": ""}))
    for path, text in user.system_files().items():
        host.write(path, text, 0o600 if path == _SCRIPT else 0o644)
    reload_units(host, deadline)
    host.run(["sh", str(host.path(_SCRIPT))], deadline)
    context = user.edit(lambda config: add_context(config, cluster, server, user.folder, user.authority()))
    host.write(KUBECTL_STATE, json.dumps({"user": name, "context": context}))


def remove(host: Host, layout: Layout, deadline: Deadline) -> None:
    """Takes back what `provide` has given. It needs k3s's binary."""
    state = _state(host)
    # A user who has been deleted has nothing left to clean.
    user = attempt(lambda: _User(host, layout, state["user"], deadline)) if state else None
    if user:
        if attempt(lambda: user.run('rm -rf "$1"', user.folder)) is None and os.path.lexists(user.folder):
            raise KubeError(f"{state['user']} cannot delete {user.folder}, which holds the admin's key. Delete it.")
        # Without those files the context is harmless, so a kubeconfig that cannot be read must not stop a reset.
        attempt(lambda: user.edit(lambda config: drop_context(config, user.folder)))
    for path in (_PROFILE, layout.kubectl_drop_in, _SCRIPT, KUBECTL_STATE):
        host.remove(path)
    if state:
        reload_units(host, deadline)


def add_context(config: Config, cluster: str, server: str, folder: str, authority: str) -> str:
    """Adds our entries under a name that none of the user's has, and returns that name."""
    ours, pem = _our_names(config, folder), f"{folder}/client.pem"
    taken = {entry["name"] for section in _SECTIONS for entry in config.get(section) or ()}
    names = (f"{cluster}-{number}" if number > 1 else cluster for number in count(1))
    name = min(ours) if ours else next(name for name in names if name not in taken)
    entries = {
        "clusters": {"cluster": {"server": server, "certificate-authority": f"{folder}/ca.crt"}},
        "users": {"user": {"client-certificate": pem, "client-key": pem}},
        # The user may have chosen a namespace.
        "contexts": {"context": {**_entry(config, "contexts", name), "cluster": name, "user": name}},
    }
    current = config.get("current-context", "")
    if not _entry(config, "contexts", current) or _is_copy_of_admin(config, authority):
        config["current-context"] = name
    for section, entry in entries.items():
        config[section] = [*(one for one in config.get(section) or () if one["name"] != name), {"name": name, **entry}]
    return name


def drop_context(config: Config, folder: str) -> None:
    """Removes our entries."""
    ours = _our_names(config, folder)
    for section in _SECTIONS:
        config[section] = [entry for entry in config.get(section) or () if entry["name"] not in ours]
    if config.get("current-context") in ours:
        config["current-context"] = ""


def _our_names(config: Config, folder: str) -> set[str]:
    """Returns the names of the entries that refer to our files, which kubectl may have rewritten as relative paths."""
    keys = {"clusters": "certificate-authority", "users": "client-certificate"}
    return {
        entry["name"]
        for section, key in keys.items()
        for entry in config.get(section) or ()
        if Path(_entry(config, section, entry["name"]).get(key, "")).parent.name == Path(folder).name
    }


def _entry(config: Config, section: str, name: str) -> Config:
    found = (entry.get(section[:-1]) for entry in config.get(section) or () if entry["name"] == name)
    return next(found, None) or {}


def _is_copy_of_admin(config: Config, authority: str) -> bool:
    """Returns whether the current context is from a copy of k3s's own kubeconfig, whose certificate nothing renews."""
    context = _entry(config, "contexts", "default") if config.get("current-context") == "default" else {}
    embedded = _entry(config, "clusters", context.get("cluster", "")).get("certificate-authority-data", "")
    return context.get("user") == "default" and base64.b64decode(embedded).decode(errors="replace") == authority


def _state(host: Host) -> dict[str, str]:
    try:
        state = json.loads(host.read(KUBECTL_STATE) or "")
        return {key: state[key] for key in ("user", "context")}
    except (ValueError, KeyError, TypeError):
        return {}


class _User:
    def __init__(self, host: Host, layout: Layout, name: str, deadline: Deadline) -> None:
        try:
            account = pwd.getpwnam(name)
        except KeyError as error:
            raise KubeError(f"This host has no user {name}, who is to get a context for kubectl.") from error
        self._host, self._layout, self._deadline = host, layout, deadline
        home = host.path(account.pw_dir)
        self.folder, self._kubeconfig = f"{home}/{_FOLDER}", f"{home}/.kube/config"
        self._as_user = ("setpriv", f"--reuid={account.pw_uid}", f"--regid={account.pw_gid}", "--init-groups")
        tls = f"{layout.data}/server/tls"
        # One file for both, so that kubectl never meets a certificate with another's key.
        self._sources = {
            "ca.crt": (layout.paths.server_ca,),
            "client.pem": (f"{tls}/client-admin.crt", f"{tls}/client-admin.key"),
        }

    def run(self, script: str, path: str, stdin: str = "") -> str:
        return self._host.run(self._command(script, path), self._deadline, stdin.encode()).text

    def authority(self) -> str:
        return self._host.read(self._layout.paths.server_ca) or ""

    def system_files(self) -> dict[str, str]:
        """Returns the text, by path, of our files outside the user's home."""
        copying = (
            f"{shlex.join(['cat', *(str(self._host.path(path)) for path in paths)])} | "
            f"{shlex.join(self._command(_WRITE, f'{self.folder}/{name}'))}\n"
            for name, paths in self._sources.items()
        )
        return {
            _SCRIPT: f"{OUR_UNIT}\nset -e\n{''.join(copying)}",
            # A home on a file server that is down must not hold up k3s.
            self._layout.kubectl_drop_in: (
                f"{OUR_UNIT}\n[Service]\nExecStartPost=-/usr/bin/timeout -s KILL {_HOME_SECONDS} /bin/sh {_SCRIPT}\n"
            ),
            _PROFILE: _PROFILE_TEXT,
        }

    def works(self, context: str) -> bool:
        """Returns whether all our files are up to date, and the kubeconfig is private and has our entries."""
        if any(self._host.read(path) != text for path, text in self.system_files().items()):
            return False
        copies = self.run('cd "$1" && cat ca.crt client.pem', self.folder)
        current = "".join(self._host.read(path) or "" for paths in self._sources.values() for path in paths)
        words = self.run('test -O "$1" && test "$(stat -Lc %a "$1")" = 600 && cat "$1"', self._kubeconfig).split()
        ends = (f"{Path(_FOLDER).name}/{name}" for name in self._sources)
        has_files = all(any(word.strip("\"',").endswith(end) for word in words) for end in ends)
        mentions = sum(
            word.strip("\"',") == context and key != "current-context:" for key, word in zip(words, words[1:])
        )
        return copies.strip() == current.strip() and has_files and mentions >= _MENTIONS

    def edit(self, change: Callable[[Config], T]) -> T:
        """Changes the user's kubeconfig, and deletes one that is left empty. Returns what `change` does."""
        config = json.loads(self._converted(self.run(_READ, self._kubeconfig), "json"))
        result = change(config)
        if any(config.get(section) for section in _SECTIONS):
            self.run(_WRITE, self._kubeconfig, self._converted(json.dumps(config), "yaml"))
        else:
            self.run('rm -f "$1"', self._kubeconfig)
        return result

    def _converted(self, text: str, form: str) -> str:
        """Returns a kubeconfig as JSON or YAML. Hosts have no YAML parser but kubectl's."""
        with tempfile.NamedTemporaryFile("w") as file:
            file.write(text)
            file.flush()
            view = ("config", "view", "--raw", f"--output={form}", f"--kubeconfig={file.name}")
            done = self._host.run([self._layout.binary, "kubectl", *view], self._deadline, check=False)
        if done.status:
            # kubectl's error may quote the user's secrets.
            raise KubeError(f"kubectl cannot read {self._kubeconfig}. Correct that file, or move it away.")
        return done.text

    def _command(self, script: str, path: str) -> Sequence[str]:
        return *self._as_user, "sh", "-c", script, "sh", path
