"""How to reach the etcd that is embedded in a k3s server."""

from __future__ import annotations

from typing import NamedTuple


class Listener(NamedTuple):
    """One of etcd's ports on a server's loopback, with the names of the CA and the client certificate for it."""

    port: int
    ca: str
    client: str

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    def tls_files(self, folder: str) -> tuple[str, str, str]:
        """Returns the paths of the CA, the client's certificate and its key."""
        return f"{folder}/{self.ca}.crt", f"{folder}/{self.client}.crt", f"{folder}/{self.client}.key"


GATEWAY = Listener(2382, "server-ca", "client")
PEER = Listener(2380, "peer-ca", "peer-server-client")


def node_of_member(member: str) -> str:
    """Returns the name of a member's node, to which k3s adds a dash and a random suffix."""
    return member.rpartition("-")[0] or member
