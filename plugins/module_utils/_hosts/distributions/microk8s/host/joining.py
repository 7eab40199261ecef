"""Runs `microk8s add-node` and `microk8s join`. Neither command's exit status says whether it worked."""

from __future__ import annotations

import re
import socket

from ....._core.codec import Data
from ....._core.commands import last_lines
from ....._core.deadline import Deadline, NotYetError
from ....._core.errors import KubeError
from ....._model.certificates import der
from ....._model.node import Node, Role
from ....system.host import Host
from .. import layout
from ..layout import AGENT, CERTS, COMMAND
from . import certificates
from .services import Services

# A worker's requests for certificates would go through a proxy.
_DIRECT = {"no_proxy": "*", "NO_PROXY": "*"}


def create_join_token(host: Host, address: str, deadline: Deadline) -> Data:
    """Returns a token that works once, with the address and the port of this node's cluster agent.

    The token comes with a digest of the API's certificate, so the agent must be serving that one.
    """
    bound = Services(host, deadline).flag(AGENT, "--bind").rpartition(":")[2]
    port = int(bound) if bound.isdigit() else layout.AGENT_PORT

    def agent_answers() -> None:
        served = certificates.served_by(address, port, deadline)
        if served != der(host.read(f"{CERTS}/server.crt")):
            if served:
                Services(host, deadline).control("restart", AGENT)
            raise NotYetError(f"it does not answer at {address}:{port} with the API's certificate")

    deadline.poll(agent_answers, "MicroK8s's cluster agent", 1)
    done = host.run([COMMAND, "add-node", "--format", "token-check"], deadline, check=False)
    token = re.search(r"(?m)^\w{32,}/[0-9a-f]{12,}$", done.text)
    if token is None:
        said = re.sub(r"\w{32,}", "...", f"{done.text}\n{done.stderr}")
        raise KubeError(f"microk8s add-node gave no token:\n{last_lines(said)}")
    return {"address": address, "port": port, "token": token[0]}


def join(host: Host, node: Node, join_token: Data, deadline: Deadline) -> None:
    if layout.has_joined(host):
        return
    worker, address, port = node.role is Role.WORKER, join_token["address"], join_token["port"]
    source = _source_towards(address, port)
    if not worker and source != node.address:
        raise KubeError(
            f"dqlite would know {node.name} as {source}, from which it reaches {address}, and not as {node.address}. "
            "Give all control planes an evenkeel_node_ip in one network."
        )
    # The command takes the token in no other way.
    argv = [COMMAND, "join", f"{address}:{port}/{join_token['token']}", *(["--worker"] if worker else [])]
    done = host.run(argv, deadline, check=False, env=_DIRECT)
    if not layout.has_joined(host) or layout.is_worker(host) != worker:
        said = f"{done.text}\n{done.stderr}".replace(join_token["token"].partition("/")[0], "...")
        raise KubeError(f"microk8s join through {address} did not finish:\n{last_lines(said, 5)}")


def _source_towards(address: str, port: int) -> str:
    """Returns the address from which this host reaches that one, without sending anything.

    `microk8s join` would wait for ever without a route, and takes only IPv4.
    """
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.connect((address, port))
            return str(probe.getsockname()[0])
    except OSError as error:
        raise KubeError(f"The control plane at {address} cannot be reached over IPv4: {error.strerror}.") from error
