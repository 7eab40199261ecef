"""Reads an installation of k3s, whichever tool made it."""

from __future__ import annotations

import hashlib
import json
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import PurePosixPath
from posixpath import normpath

from ....._core.deadline import Deadline, attempt
from ....._core.errors import KubeError, RefusalError
from ....._core.names import host_and_port
from ....._core.ports import API_PORT
from ....._k3s import paths
from ....._k3s.certificates import CAS, KUBELET_LEAVES, SERVER_LEAVES
from ....._k3s.datastore_endpoint import ENDPOINT, VARIABLES, is_external, parse_endpoint
from ....._k3s.settings import parse_flags
from ....._model.certificates import Certificate, parse_certificate
from ....._model.damaged_files import CUT_OFF, damage_of, key_lost, pem_damage
from ....._model.node import Role
from ....model.facts import Installation
from ....system.host import Host
from ....system.systemd import UNITS, Unit
from ..layout import ENVIRONMENT_FILE, KUBECTL_STATE, MEMBER_MARKER, NEW_TOKEN, OUR_UNIT, UNIT_NAMES, Layout
from . import damage, encryption
from .own_files import OwnFiles

PLAIN_PATH = re.compile(r"/[\w./@+-]+", re.ASCII)
_VARIABLES = {"config": "K3S_CONFIG_FILE"}
# The variables that k3s reads, except those that join or name one node, or that the role does not support.
_SHARED_VARIABLES = re.compile(
    r"(K3S|CONTAINERD)_(?!URL$|TOKEN$|\w*_FILE$|NODE_NAME$|DATA_DIR$|CLUSTER_|DATASTORE_|VPN_AUTH)\w+"
)
_UNSUPPORTED = {
    "disable-etcd": "it is a server without etcd",
    "disable-apiserver": "it is a server without an API",
    "disable-agent": "it is a server without a Node",
}
_CERTIFICATES = {
    "agent": ("server-ca", "client-ca", *KUBELET_LEAVES, "client-kube-proxy", "client-k3s-controller"),
    "server/tls": (*CAS, *SERVER_LEAVES, "client-supervisor"),
}


@dataclass(frozen=True)
class LaunchConfig:
    """How k3s is started on this host: its flags, its environment and the text of its configuration files."""

    layout: Layout
    flags: Sequence[tuple[str, str]]
    env: Mapping[str, str]
    configs: Mapping[str, str]

    def value(self, key: str) -> str:
        """Returns the first word of a setting. The command line beats the files, which beat the environment.

        Hosts have no YAML parser. The controller parses the files in full.
        """
        gap = r"[ \t]*(?:\n[ \t]*-[ \t]+|\n[ \t]+(?![\w-]+:\s)|\[\s*)?"
        pattern = rf"""(?m)^(?:[ \t]*|[^#\n]*[{{,][ \t]*)["']?{key}["']?:{gap}["']?([^"'\s,\]}}#]*)"""
        found = [self.env.get(_VARIABLES.get(key) or f"K3S_{key.upper().replace('-', '_')}", "")]
        found += (value for text in self.configs.values() for value in re.findall(pattern, text))
        found += (value.partition(",")[0] for flag, value in self.flags if flag == key)
        return str(found[-1])

    @property
    def supervisor(self) -> str:
        """The address and port at which a server answers on its own host."""
        bound = self.value("bind-address")
        port = self.value("supervisor-port") or self.value("https-listen-port") or API_PORT
        return host_and_port(bound if bound.strip("0.:") else "127.0.0.1", int(port))

    def datastore_addresses(self) -> tuple[str, ...]:
        """Returns those of an external datastore, or none if its setting takes a YAML parser to read."""
        pattern = rf"""(?m)^["']?{ENDPOINT}["']?:[ \t]*(?:"([^"\\\n]*)"|'([^'\n]*)'|([a-z]\S*))?"""
        found = [self.env.get("K3S_DATASTORE_ENDPOINT", "")]
        found += ("".join(forms) for text in self.configs.values() for forms in re.findall(pattern, text))
        found += (value for flag, value in self.flags if flag == ENDPOINT)
        endpoint = attempt(lambda: parse_endpoint(found[-1]))
        return endpoint.addresses if endpoint else ()

    def has_taint(self, taint: str) -> bool:
        """Returns whether node-taint has this KEY:EFFECT anywhere but in our file for joining."""
        key, _colon, effect = taint.rpartition(":")
        texts = [re.sub(r"(?m)^\s*#.*", "", text) for path, text in self.configs.items() if path != self.layout.join]
        texts += (value for flag, value in self.flags if flag == "node-taint")
        return any(re.search(rf"(?<![\w./=-]){re.escape(key)}(=[\w.-]*)?:{effect}\b", text) for text in texts)


def find(host: Host) -> LaunchConfig | None:
    """Returns how k3s is started, from its unit or else from the data that it has left. None if there is neither."""
    files = OwnFiles(host)
    for path, text in files.read_all(f"{UNITS}/k3s*.service").items():
        drop_ins = files.read_all(f"{path}.d/*.conf")
        launch = _from_unit(host, path, "\n".join((text, *drop_ins.values())))
        if launch:
            return launch
    bare = _with_configs(host, Layout(Role.WORKER, ""), (), {})
    server = "server/token" if bare.value(ENDPOINT) else "server/db"
    for role, folder in ((Role.CONTROL_PLANE, server), (Role.WORKER, "agent/server-ca.crt")):
        if host.has(f"{bare.layout.data}/{folder}"):
            return _with_configs(host, Layout(role, UNIT_NAMES[role]), (), {})
    return None


def _from_unit(host: Host, path: str, unit: str) -> LaunchConfig | None:
    text = re.sub(r"\\[ \t]*\n", " ", re.sub(r"(?m)^[ \t]*[#;].*\n", "", unit))
    words = _words(next(reversed(re.findall(r"(?m)^ExecStart=(.+)", text)), ""), path)
    command = next((word for word in words[1:] if word in ("server", "agent")), None)
    if command is None or not PurePosixPath(words[0]).name.startswith("k3s"):
        return None
    pairs = [pair for line in re.findall(r"(?m)^Environment=(.+)", text) for pair in _words(line, path)]
    for name in re.findall(r"(?m)^EnvironmentFile=-?(\S+)", text):
        pairs += (host.read(name.replace("%N", PurePosixPath(path).stem)) or "").splitlines()
    env = {name: unquoted(value) for name, value in parse_environment(pairs).items()}
    arguments = [part for word in words[words.index(command) + 1 :] for part in _expanded(word, env, path)]
    role = Role.CONTROL_PLANE if command == "server" else Role.WORKER
    return _with_configs(host, Layout(role, PurePosixPath(path).name, words[0]), parse_flags(arguments)[0], env)


def _words(line: str, path: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError as error:
        raise KubeError(f"{path} has a quote that is never closed.") from error


def _expanded(word: str, env: Mapping[str, str], path: str) -> list[str]:
    if re.fullmatch(r"\$\w+", word):
        return _words(env.get(word[1:], ""), path)
    return [re.sub(r"\$\{(\w+)\}", lambda variable: env.get(variable[1], ""), word)]


def parse_environment(lines: Iterable[str]) -> dict[str, str]:
    """Returns the variables in the lines of an environment file. The values keep their quotes."""
    return {name.strip(): value.strip() for name, _equals, value in (line.partition("=") for line in lines)}


def unquoted(value: str) -> str:
    return value.strip("\"'")


def text_digest(text: str) -> str:
    return hashlib.sha256(text.strip().encode()).hexdigest()


def _with_configs(host: Host, layout: Layout, flags: Sequence[tuple[str, str]], env: Mapping[str, str]) -> LaunchConfig:
    config = LaunchConfig(layout, flags, env, {}).value("config") or paths.CONFIG
    drop_ins = OwnFiles(host).read_all(f"{config}.d/*.yaml", f"{config}.d/*.yml")
    configs = {**host.read_all(config), **dict(sorted(drop_ins.items()))}
    launch = LaunchConfig(layout, flags, env, configs)
    layout = replace(layout, config=config, data=launch.value("data-dir").rstrip("/") or paths.DEFAULT_DATA)
    # k3s ignores the setting if it has etcd's data.
    external = layout.role is Role.CONTROL_PLANE and is_external(launch.value(ENDPOINT)) and not has_etcd(host, layout)
    return replace(launch, layout=replace(layout, external_datastore=external))


def version_of(host: Host, binary: str, deadline: Deadline) -> str:
    said = re.search(r"version (v\S+)", host.run([binary, "--version"], deadline, check=False).text)
    return said[1] if said else ""


def token_digest(token: str) -> str:
    """Returns a digest of the token's password, which is the same in its short and its full form."""
    password = damage.password_of(token)
    return hashlib.sha256(password.encode()).hexdigest() if password else ""


def _own_token(host: Host, launch: LaunchConfig) -> str:
    file = launch.value("token-file")
    return (host.read(file) or "") if file else dict(launch.flags).get("token", "")


def known_token(host: Host, launch: LaunchConfig) -> str:
    """Returns a server's token, from a good copy if its file is damaged. Empty if there is none."""
    configured = _own_token(host, launch) or token_in(launch.configs.get(launch.layout.join)) or launch.value("token")
    return damage.good_token(host, launch.layout, configured)


def token_in(text: str | None) -> str:
    """Returns the token in a file of ours, or "". Unlike `LaunchConfig.value`, it takes any character."""
    found = re.search(r'(?m)^token: (".+")$', text or "")
    return str(json.loads(found[1])) if found else ""


def _token_facts(host: Host, launch: LaunchConfig, token: str) -> dict[str, object]:
    """Returns what the planner needs to know about a rotation. `token` is that of a server's token file."""
    configured, own = token_in(launch.configs.get(launch.layout.join)), token_digest(_own_token(host, launch))
    starts_with = token_digest(configured or _outdated_token(host, launch, token))
    return {
        "token": token_digest(token),
        # One that no file of ours can override.
        "own_token": own,
        "new_token": damage.password_of(token_in(host.read(NEW_TOKEN))),
        # What `k3s token rotate` has made it, while its settings would start the server with the one before.
        "rotated_token": damage.password_of(token) if not own and starts_with not in ("", token_digest(token)) else "",
        "has_agent_token": bool(launch.value("agent-token") or launch.value("agent-token-file")),
    }


def _outdated_token(host: Host, launch: LaunchConfig, token: str) -> str:
    """Returns the token in another tool's files, or "" if that may be the newer one, or may not be read whole."""
    layout = launch.layout
    theirs = {*launch.configs, layout.unit_environment, layout.unit_path} - set(layout.own_files)
    written = {path: host.path(path).stat().st_mtime for path in filter(host.has, (*theirs, layout.paths.token))}
    is_newest = written.get(layout.paths.token) == max(written.values(), default=0)
    return launch.value("token") if is_newest and re.fullmatch(r"[\w:.+/=-]+", token) else ""


def server_token(host: Host, launch: LaunchConfig) -> str:
    """Returns a server's token, or refuses and says what has become of its file."""
    token = known_token(host, launch)
    if not token:
        path = launch.layout.paths.token
        how = damage.token_damage(host, launch.layout) or damage_of(None)
        raise RefusalError(key_lost(path, how, host.hostname(), damage.COPY_REMEDY))
    return token


def uncopied_files(host: Host, layout: Layout) -> dict[str, str]:
    """Returns the text, by path, of our files whose copies are missing or out of date."""
    files = OwnFiles(host)
    unit = [layout.unit_path] if files.read(layout.unit_path).startswith(OUR_UNIT) else []
    return files.uncopied((*layout.own_files, *unit))


def data_target(host: Host, layout: Layout) -> str:
    """Returns the data folder, or its target if it is a link, as k3s-ansible makes it for k3s_server_location."""
    folder = host.path(layout.data)
    return normpath(PurePosixPath(layout.data).parent / folder.readlink()) if folder.is_symlink() else layout.data


def has_etcd(host: Host, layout: Layout) -> bool:
    return host.has(layout.paths.etcd_wal)


def is_whole(host: Host, layout: Layout) -> bool:
    """Returns whether the node has the data and the credentials to run as the node that it was."""
    if layout.role is Role.WORKER:
        return host.has(paths.NODE_PASSWORD) and host.has(f"{layout.data}/agent/client-kubelet.crt")
    if layout.external_datastore:
        # At each start it takes the cluster's keys from the datastore, and makes all else anew.
        return host.has(layout.paths.server_ca) or host.has(f"{layout.data}/agent/server-ca.crt")
    stored = has_etcd(host, layout) or host.has(layout.paths.sqlite)
    return stored and not host.has(layout.paths.tombstone)


def is_astray(host: Host, launch: LaunchConfig) -> bool:
    """Returns whether a server has another CA than the one that gave it its token.

    On an external datastore k3s does not check that, and starts a cluster of its own if the datastore is empty.
    """
    tokens = (token_in(launch.configs.get(launch.layout.join)), host.read(launch.layout.paths.token) or "")
    digests = {found[1] for token in tokens if (found := re.match(r"K10([0-9a-f]{64})::", token))}
    return launch.layout.external_datastore and len(digests) > 1


def _has_joined(host: Host, launch: LaunchConfig) -> bool:
    layout = launch.layout
    if layout.role is Role.CONTROL_PLANE and not layout.external_datastore:
        return has_etcd(host, layout)
    return host.has(f"{layout.data}/agent/client-kubelet.crt") and not is_astray(host, launch)


def _kubectl_facts(host: Host, layout: Layout, deadline: Deadline) -> Mapping[str, object]:
    if not host.has(KUBECTL_STATE):
        return {}
    # Every other host would have to compile it.
    from .user_kubectl import observe

    return observe(host, layout, deadline)


def _lost_identity(host: Host, launch: LaunchConfig) -> str:
    """Returns why an agent can only join again, as a clause, or ""."""
    join, text = launch.layout.join, launch.configs.get(launch.layout.join)
    if text is not None and not text.endswith("\n"):
        return f"{join} {damage_of(text) or CUT_OFF}"
    how = damage.password_damage(host)
    return f"{paths.NODE_PASSWORD} {how}" if how else ""


def _certificates(host: Host, layout: Layout) -> tuple[Certificate, ...]:
    folders = _CERTIFICATES if layout.role is Role.CONTROL_PLANE else ("agent",)
    places = {name: f"{layout.data}/{folder}/{name}.crt" for folder in folders for name in _CERTIFICATES[folder]}
    texts = ((name, host.read(path) or "") for name, path in places.items())
    return tuple(filter(None, (parse_certificate(name, text, is_ca=name.endswith("-ca")) for name, text in texts)))


def describe(host: Host, launch: LaunchConfig, deadline: Deadline) -> Installation:
    """Returns the facts about the installation that the controller plans with."""
    layout, server = launch.layout, launch.layout.role is Role.CONTROL_PLANE
    state = Unit(host, layout.unit).state(deadline)
    certificates = (f"{layout.data}/{folder}/server-ca.crt" for folder in ("server/tls", "agent"))
    ca = next((text for text in map(host.read, certificates) if text and not pem_damage(text)), "").strip()
    name = launch.value("node-name").lower()
    if launch.value("with-node-id").lower() == "true":
        name = f"{name or host.hostname()}-{(host.read('/etc/rancher/node/id') or '').strip()}"
    reasons = [reason for key, reason in _UNSUPPORTED.items() if launch.value(key).lower() not in ("", "false")]
    if launch.value(ENDPOINT) and not (layout.external_datastore or has_etcd(host, layout)):
        reasons.append(f"its {ENDPOINT} names no PostgreSQL, MySQL, NATS or etcd")
    reasons += [] if PLAIN_PATH.fullmatch(layout.data) else [f"its data folder {layout.data!r} has a special character"]
    ours = (paths.REGISTRIES, ENVIRONMENT_FILE, MEMBER_MARKER, layout.unit_path, layout.drop_in, layout.manifest("*"))
    # These may be large or secret, and the planner only compares them.
    compared = host.read_all(f"{layout.manifests}/**/*", f"{paths.REGISTRY_FILES}/evenkeel-*")
    files, token = OwnFiles(host), known_token(host, launch)
    broken = damage.datastore_damage(host, layout, state, deadline) if server else _lost_identity(host, launch)
    whole = is_whole(host, layout) and not broken
    damaged = {**files.damaged(), **damage.renewable_files(host, layout)} if whole else {}
    faults = [f"{path} {how}" for path, how in damaged.items()]
    faults += [f"{layout.paths.token} {how}"] if token and (how := damage.token_damage(host, layout)) else []
    has_damaged_files = bool(faults)
    faults += [] if state.enabled or not state.service.running else ["it does not start at boot"]
    return Installation(
        distribution="k3s",
        role=layout.role,
        version=version_of(host, layout.binary, deadline),
        name=name,
        address=launch.value("node-ip"),
        api_port=int(port) if (port := launch.value("https-listen-port")).isdigit() else API_PORT,
        ca_digest=hashlib.sha256(ca.encode()).hexdigest() if ca else "",
        whole=whole,
        joined=_has_joined(host, launch),
        external_datastore=layout.external_datastore,
        service=state.service,
        faults=tuple(faults),
        faults_need_restart=bool(damaged),
        has_damaged_files=has_damaged_files,
        damage=broken,
        lost_files=damage.lost_files(host, layout, name or host.hostname(), token) if whole else (),
        unsupported=next(iter(reasons), ""),
        files={**launch.configs, **files.read_all(*ours, layout.unit_environment)},
        facts={
            "layout": asdict(layout),
            "flags": launch.flags,
            "configs": list(launch.configs),
            "variables": {name: value for name, value in launch.env.items() if _SHARED_VARIABLES.fullmatch(name)},
            "datastore": {key: launch.env[name] for name, key in VARIABLES.items() if launch.env.get(name)},
            "kubectl": _kubectl_facts(host, layout, deadline),
            "digests": {path: text_digest(text) for path, text in compared.items()},
            "data_target": data_target(host, layout),
            "uncopied": bool(uncopied_files(host, layout)),
            "encryption": encryption.state_of(host, layout),
            "encryption_digest": text_digest(host.read(layout.paths.encryption_config) or ""),
            **_token_facts(host, launch, token),
        },
        certificates=_certificates(host, layout),
    )
