"""k3s's setting datastore-endpoint, which names an external datastore and may hold its password."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from .._core.errors import KubeError
from .._core.names import host_and_port
from .._core.ports import HIGHEST_PORT

ENDPOINT = "datastore-endpoint"
TLS_FILES = ("datastore-cafile", "datastore-certfile", "datastore-keyfile")
# The settings by the environment variables that k3s also takes them from.
VARIABLES = {f"K3S_{key.upper().replace('-', '_')}": key for key in (ENDPOINT, *TLS_FILES)}
_KINDS = {
    **dict.fromkeys(("http", "https"), "etcd"),
    **dict.fromkeys(("postgres", "postgresql"), "postgres"),
    "mysql": "mysql",
    "nats": "nats",
}
_DEFAULT_PORTS = {"postgres": 5432, "mysql": 3306}
_ADDRESS = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::([0-9]{1,5}))?", re.ASCII)


@dataclass(frozen=True)
class Endpoint:
    kind: str
    # Each as HOST:PORT. There are none for a Unix socket, or where only the datastore's driver knows them.
    addresses: tuple[str, ...] = ()
    database: str = ""
    passwords: tuple[str, ...] = field(default=(), repr=False)

    def is_same_datastore(self, other: Endpoint) -> bool:
        """Returns whether both lead to the same data. Logins and options may differ, and members come and go."""
        shared = set(self.addresses) & set(other.addresses) or self.addresses == other.addresses
        return bool(shared) and (self.kind, self.database) == (other.kind, other.database)


def is_external(text: str) -> bool:
    """Returns whether an endpoint, or only its beginning, names a datastore that several servers can share."""
    scheme, separator, _rest = text.partition("://")
    return bool(separator) and scheme in _KINDS


def parse_endpoint(text: str) -> Endpoint:
    """Parses an endpoint. Its errors quote nothing of it."""
    if not is_external(text):
        raise _invalid("must start with postgres://, mysql://, nats:// or, for etcd, https:// or http://")
    scheme, _separator, rest = text.partition("://")
    kind = _KINDS[scheme]
    if kind == "etcd":
        return _etcd(text)
    if kind == "mysql":
        return _mysql(rest)
    authority, path, query = re.findall(r"(?s)^([^/?]*)/?([^?]*)\??(.*)", rest)[0]
    if "@" in path:
        raise _invalid("has a '/' in its login. Write that as %2F")
    login, _at, hosts = authority.rpartition("@")
    written = (login.partition(":")[2], *re.findall(r"(?:^|&)password=([^&]*)", query))
    passwords = tuple(dict.fromkeys(form for one in written if one for form in (one, unquote(one))))
    # k3s may itself be the NATS server. PostgreSQL's driver takes a socket's folder for a host, and obeys the query.
    unknown = kind == "nats" or hosts[:1] in ("", ":", "%") or re.search(r"(?:^|&)(host|port)=", query)
    return Endpoint(kind, () if unknown else tuple(_address(one, kind) for one in hosts.split(",")), path, passwords)


def _etcd(text: str) -> Endpoint:
    urls = [re.fullmatch(r"https?://([^/@]+:[0-9]+)/?", url) for url in text.split(",")]
    if not all(urls):
        raise _invalid("must list etcd's members as https://HOST:PORT, separated by commas alone")
    return Endpoint("etcd", tuple(_address(url[1], "etcd") for url in urls if url))


def _mysql(rest: str) -> Endpoint:
    """Parses USER:PASSWORD@tcp(HOST:PORT)/DATABASE, in which the password may have any character."""
    before, slash, after = rest.rpartition("/")
    login, _at, place = before.rpartition("@")
    found = re.fullmatch(r"(?:(tcp|unix)(?:\((.*)\))?)?", place)
    if found is None or (rest and not slash):
        raise _invalid("must have the form mysql://USER:PASSWORD@tcp(HOST:PORT)/DATABASE")
    addresses = (_address(found[2], "mysql"),) if found[1] == "tcp" and found[2] else ()
    return Endpoint("mysql", addresses, after.partition("?")[0], tuple(filter(None, [login.partition(":")[2]])))


def _address(text: str, kind: str) -> str:
    found = _ADDRESS.fullmatch(text.lower())
    port = int(found[3] or _DEFAULT_PORTS[kind]) if found else 0
    if found is None or not 0 < port <= HIGHEST_PORT:
        raise _invalid("has a host or a port that is not valid")
    return host_and_port(found[1] or found[2], port)


def _invalid(how: str) -> KubeError:
    return KubeError(f"k3s_config's {ENDPOINT} {how}.")
