"""The Kubernetes API from inside a node's container, through its kubectl or its curl."""

from __future__ import annotations

import json
import re
import secrets
from collections.abc import Sequence
from http import HTTPStatus

from ..._core.commands import Completed, last_lines
from ..._core.deadline import Deadline
from ..._kube.api import REQUEST_SECONDS, Kube, Object, api_error, checked_reply
from .client import EngineError
from .machine import Machine

_KUBECTL_VERBS = {"GET": "get", "POST": "create", "PUT": "replace", "DELETE": "delete"}
_JSON_BODY = ("--header", "Content-Type: application/json", "--data-binary", "@-")
# The key is in a file that has no name. An agent named curl would be sent indented JSON.
_CURL = r"""
pair=$(mktemp -p /run); exec 3>"$pair"; rm "$pair"
encoded=$(sed -En 's/^ *client-(certificate|key)-data: *//p' "$1"); shift
echo "$encoded" | base64 -d >&3
exec curl -q -gsS --fail-early --http1.1 --noproxy '*' --user-agent evenkeel --cert /dev/fd/3 "$@"
"""


class NodeKube(Kube):
    """A client that runs the node's kubectl, and so needs no route from this machine to the cluster."""

    def __init__(self, machine: Machine, kubectl: Sequence[str]) -> None:
        self.machine = machine
        self.kubectl = list(kubectl)

    def send(self, method: str, path: str, body: Object | None, deadline: Deadline) -> str:
        argv = [*self.kubectl, _KUBECTL_VERBS[method], "--raw", path, *(("-f", "-") if body else ())]
        return self._run(argv, json.dumps(body).encode() if body else b"", deadline)

    def system_objects(self, references: Sequence[str], deadline: Deadline) -> dict[str, Object]:
        if self.batches:
            return super().system_objects(references, deadline)
        # One kubectl for all, since starting it costs more than the requests do.
        argv = [*self.kubectl, "get", "--namespace=kube-system", "--ignore-not-found", "--output=json", *references]
        reply = json.loads(self._run(argv, b"", deadline.within(REQUEST_SECONDS)).strip() or '{"items": []}')
        return {f"{item['kind']}/{item['metadata']['name']}": item for item in reply.get("items", [reply])}

    def run_kubectl(self, arguments: Sequence[str], stdin: bytes, deadline: Deadline) -> Completed:
        """Runs kubectl, whatever status it ends with."""
        return self.machine.run([*self.kubectl, *arguments], deadline, stdin, check=False)

    def _run(self, argv: Sequence[str], stdin: bytes, deadline: Deadline) -> str:
        try:
            done = self.machine.run(argv, deadline, stdin, check=False)
        except EngineError as error:
            if "is restarting" not in str(error):
                raise
            # A k3s that crashes takes its container with it. The wait's watch decides whether to give up, and says why.
            raise api_error("", f"{self.machine.name} is restarting") from error
        if done.status:
            reason = re.search(r"Error from server \((\w+)\)|( is invalid)", done.stderr)
            said = done.stderr.strip() if "[-]" in done.stderr else last_lines(done.stderr, 3)
            raise api_error((reason[1] or "Invalid") if reason else "", said or "kubectl was ended")
        return done.text


class CurlKube(NodeKube):
    """A client that runs the node's curl, which takes a fraction of the processor time that kubectl needs to start."""

    batches = True

    def __init__(self, machine: Machine, kubectl: Sequence[str], kubeconfig: str, ca_file: str, port: int) -> None:
        super().__init__(machine, kubectl)
        self._url = f"https://kubernetes:{port}"
        self._arguments = [kubeconfig, "--cacert", ca_file, "--resolve", f"kubernetes:{port}:127.0.0.1"]

    def send(self, method: str, path: str, body: Object | None, deadline: Deadline) -> str:
        options = ["--request", method, *(_JSON_BODY if body else ())]
        (reply,) = self._ask(options, [path], json.dumps(body).encode() if body else b"", deadline)
        return checked_reply(*reply)

    def get_many(self, paths: Sequence[str], deadline: Deadline) -> list[Object | None]:
        replies = self._ask([], paths, b"", deadline.within(REQUEST_SECONDS))
        return [None if reply[0] == HTTPStatus.NOT_FOUND else json.loads(checked_reply(*reply)) for reply in replies]

    def _ask(
        self, options: Sequence[str], paths: Sequence[str], body: bytes, deadline: Deadline
    ) -> list[tuple[int, bytes]]:
        mark = secrets.token_hex(16)
        arguments = [*self._arguments, *options, "--write-out", f"%{{http_code}}{mark}"]
        argv = ["sh", "-ec", _CURL, "curl", *arguments, *(self._url + path for path in paths)]
        done = self.machine.run(argv, deadline, body, check=False)
        if done.status:
            raise api_error("", last_lines(done.stderr, 1) or "curl was ended")
        return [(int(reply[-3:]), reply[:-3]) for reply in done.stdout.split(mark.encode())[:-1]]
