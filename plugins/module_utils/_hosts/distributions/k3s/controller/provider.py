"""Works out what each host's k3s should have, and how that differs from what it has."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from ....._core.codec import Data
from ....._core.errors import Problem, refusal
from ....._core.ports import API_PORT
from ....._diagnostics.redaction import secrets_in_data
from ....._k3s import paths
from ....._k3s.restore import settings_to_match
from ....._k3s.settings import FIXED, RANGES, Values, runs_coredns, secrets_in
from ....._model.datastore import SQLITE
from ....._model.node import Role
from ....._model.snapshots import CA_DIGEST, Snapshot
from ....model.capabilities import FleetCapabilities
from ....model.fleet import Fleet, addresses_of
from ....model.host import Drift, FleetHost, Membership
from ....model.keepalived import VIRTUAL_ADDRESS
from ....model.proxy import complete_proxy, parse_proxy
from ....model.spec import HostSpec
from ....plan.procedure import Procedure
from ....plan.provider import Provider, Target, crashes_on_its_record, kept_settings
from ....plan.refusals import REGAIN_ADDRESS, no_snapshots
from ....preflight.needs import Needs, PortNeed
from ..host.installed import parse_environment, token_digest, unquoted
from ..layout import BINARY, ENVIRONMENT_FILE, UNIT_NAMES, Layout
from . import agent_token, dual_stack, encryption, external_datastore, flannel, packages, registries, token_rotation
from .desired_files import desired_files, drift_of, without_empty
from .environment import parse_env
from .k3s_ansible.variables import translate
from .options import parse_options, read_registry_files
from .settings import (
    SettingLayers,
    additions,
    cluster_values,
    first_server,
    installed_settings,
    layered,
    read_by_agents,
    server_values,
    shareable,
    without_joining,
)
from .validation import spec_problems, unchangeable

_NOT_SHARED = ("name", "address", "interface", "contact", "proxy", "proxy_env", "subnets", "inherited", "selinux")
_SWITCHES = "servers_switches"
_PROXY_NAMES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_SERVERS, _ALL = (Role.CONTROL_PLANE,), tuple(Role)
_BACKEND_PORTS = {"vxlan": 8472, "wireguard-native": 51820}
_WIREGUARD_IPV6_PORT = 51821


class K3sProvider(Provider):
    capabilities = FleetCapabilities(
        "k3s",
        API_PORT,
        workers_join_together=True,
        resolves_version=True,
        workers_keep_token=True,
        needs_readdressing=True,
        data_folder="/var/lib/rancher",
    )
    version_variables = "k3s_version, k3s_channel or k3s_airgap_dir"

    def read_variables(self, options: Data, host: Data, find_file: Callable[[str], str]) -> tuple[Data, Data]:
        if "env" in options:
            options = {**options, "env": parse_env(options["env"], parse_proxy(host.get("proxy", {})))}
        if host.get("address"):
            address, ipv6 = dual_stack.split_addresses(str(host["address"]), "evenkeel_node_ip")
            options, host = {**options, **({"ipv6_address": ipv6} if ipv6 else {})}, {**host, "address": address}
        if "k3s_ansible" in options:
            options, host = translate(options, host, find_file)
        return read_registry_files(options, find_file), host

    def spec(self, options: Data, role: Role, common: HostSpec) -> HostSpec:
        return parse_options(options, role, common)

    def complete(self, host: FleetHost, fleet: Fleet) -> FleetHost:
        return self._complete(host, fleet, encrypts=False)

    def _complete(self, host: FleetHost, fleet: Fleet, *, encrypts: bool) -> FleetHost:
        now = installed_settings(host.installation)
        host, kept = flannel.with_interface(host, fleet, now, _settings_to_record(host, fleet, now))
        kept = complete_proxy(dual_stack.with_ipv6_address(host, fleet, now, kept), host, fleet, _internal_names(fleet))
        kept = encryption.granted(kept) if encrypts else encryption.withheld(host, fleet, kept)
        kept, switched = _with_servers_switches(host, fleet, kept)
        desired = _desired_settings(host, now, kept)
        kept = agent_token.noted(host, kept, now.effective, desired.effective)
        layout = _layout(host, now, desired)
        restarting, quiet = desired_files(desired, kept, layout, host)
        token = host.spec.source.get("token", "") if host.spec else ""
        settings = {"kept": kept, "layout": vars(layout), "files": restarting, "quiet_files": quiet, "token": token}
        passwords = (*external_datastore.secrets(now.effective), *external_datastore.secrets(desired.effective))
        settings["secrets"] = [token, *secrets_in({"": desired.effective}), *_credentials(kept), *passwords]
        if host.record is None and not host.is_new:
            settings["found"] = _record_from_files(host, now)
        package, package_drift, package_problems = packages.choose(host, fleet)
        drift = Drift() if host.is_new else drift_of(host, now, desired, settings, package_drift)
        drift = replace(drift, needs_restart=(*drift.needs_restart, *switched))
        problems = (
            *package_problems,
            *spec_problems(host, fleet, now, desired),
            *dual_stack.problems(host, fleet, now, desired),
            *external_datastore.problems(host, fleet, now, desired),
        )
        addresses = external_datastore.addresses(desired.effective) if layout.external_datastore else None
        host = replace(_with_kubectl(host), datastore_addresses=addresses)
        return replace(host, settings=settings, package=package, drift=drift, spec_problems=problems)

    def check_supported(self, fleet: Fleet) -> None:
        packages.check_etcd_is_reachable(fleet)

    def procedure(self, fleet: Fleet) -> Procedure:
        # Each stores one server's keys for all, so neither may begin in the middle of the other.
        rotation = Procedure() if encryption.is_unfinished(fleet) else token_rotation.plan(fleet)
        if rotation != Procedure():
            return rotation
        encrypting = encryption.plan(fleet, lambda host: self._complete(host, fleet, encrypts=True))
        return encrypting if encrypting != Procedure() else agent_token.plan(fleet)

    def check_can_be_saved(self, fleet: Fleet) -> None:
        if token_rotation.unfinished(fleet) or encryption.is_unfinished(fleet):
            message = f"A change of the token or the keys of {fleet.name} is unfinished, so a backup might not open."
            raise refusal("rotation_unfinished", message, "Run evenkeel.kube.site first.")

    def needs(self, fleet: Fleet) -> Needs:
        values = cluster_values(fleet)
        ports = [
            PortNeed(self.api_port(fleet), "tcp", _SERVERS, _ALL, public=True),
            *([] if fleet.has_external_datastore else [PortNeed(2379, "tcp", _SERVERS, _SERVERS, last=2380)]),
            PortNeed(10250, "tcp", _ALL, _ALL),
        ]
        tunnel = _BACKEND_PORTS.get(values.get("flannel-backend", "vxlan"))
        ports += [PortNeed(tunnel, "udp", _ALL, _ALL)] if tunnel else []
        if values.get("flannel-backend") == "wireguard-native" and dual_stack.is_dual(values):
            ports.append(PortNeed(_WIREGUARD_IPV6_PORT, "udp", _ALL, _ALL))
        if values.get("embedded-registry") == "true":
            # Nodes find each other's images on the first port, and fetch them from the second.
            ports += [PortNeed(5001, "tcp", _ALL, _ALL), PortNeed(self.api_port(fleet), "tcp", (Role.WORKER,), _ALL)]
        return Needs(
            ports=tuple(ports), ranges=tuple(_ranges(values)), units=("k3s",), data_folder=self.capabilities.data_folder
        )

    def expects_dns(self, fleet: Fleet) -> bool:
        return runs_coredns(cluster_values(fleet))

    def api_port(self, fleet: Fleet) -> int:
        return int(cluster_values(fleet).get("https-listen-port", API_PORT))

    def fixed(self, fleet: Fleet) -> Mapping[str, str]:
        # The variables may ask for it before `site` has turned it on.
        actual = {encryption.SETTING: str(encryption.is_on(fleet.servers[0])).lower()} if fleet.servers else {}
        return settings_to_match({**cluster_values(fleet), **actual})

    def digests(self, fleet: Fleet) -> Mapping[str, str]:
        found = fleet.delegates()[0].installation
        return {"token": found.facts["token"] if found else ""}

    def spec_for_archive(self, spec: HostSpec, snapshot: Snapshot, *, bootstraps: bool) -> HostSpec:
        """Returns the spec for a restore, in which the token is the archive's, and so is the version, however old."""
        version = {"version": snapshot.origin.version} if bootstraps and "folder" not in spec.source else {}
        return replace(spec, source={**version, **spec.source, "token": "", "restores": True})

    def archive_problems(self, host: FleetHost, snapshot: Snapshot) -> Iterator[Problem]:
        if external_datastore.is_used(host, server_values(host)):
            raise no_snapshots("this cluster")
        tokens, found = ("", snapshot.origin.fixed.get("token")), host.installation
        if host.spec and token_digest(host.spec.source.get("token", "")) not in tokens:
            variable = host.spec.source.get("token_variable", "k3s_token")
            message = f"{variable} of {host.host} is not the archive's token, which the restored cluster will have."
            yield Problem("archive_mismatch", message, "Leave it out.", host.name)
        if host.membership is not Membership.NOT_INSTALLED and _lost_address(host):
            message = f"k3s on {host.host} is set to {_lost_address(host)}, an address that the host no longer has."
            yield Problem("address_lost", message, REGAIN_ADDRESS, host.name)
        if found is None or host.is_new:
            return
        # An agent's may be one for agents alone, which is no different in the cluster that it came from.
        own = host.is_control_plane or found.ca_digest != snapshot.origin.fixed.get(CA_DIGEST)
        if own and found.facts.get("own_token", "") not in tokens:
            message = f"{host.host} has a token that is not the archive's, on its unit's command line or in token-file."
            yield Problem("archive_mismatch", message, "Move it to config.yaml, as token.", host.name)
        if (
            snapshot.origin.datastore == SQLITE
            and host.is_control_plane
            and "server" in installed_settings(found).flags
        ):
            message = f"{host.host} cannot load SQLite's data with --server on its unit's command line."
            yield Problem("archive_mismatch", message, "Move that setting to config.yaml.", host.name)

    def inquiry(self, spec: HostSpec) -> Data | None:
        asks = spec.source["has_channel"] and not spec.source.keys() & {"version", "folder"}
        return {key: spec.source[key] for key in ("channel", "channels_url")} if asks else None

    def target(self, host: FleetHost, fleet: Fleet) -> Target:
        return packages.target(host, fleet)


def _ranges(values: Values) -> list[str]:
    return [part for key, default in RANGES.items() for part in values.get(key, default).split(",")]


def _internal_names(fleet: Fleet) -> Iterator[str]:
    """Yields the cluster's ranges and domain for NO_PROXY. It is lazy, since only a host with a proxy needs them."""
    values = cluster_values(fleet)
    yield from _ranges(values)
    yield f".{values.get('cluster-domain', FIXED['cluster-domain'])}"


def _settings_to_record(host: FleetHost, fleet: Fleet, now: SettingLayers) -> dict[str, Any]:
    """Returns the settings that the host should have, in the form that its record keeps."""
    kept, spec = kept_settings(host, fleet, _NOT_SHARED, ("config", "env")), host.spec or HostSpec()
    if host.record and "config" not in spec.settings and crashes_on_its_record(host, fleet):
        kept["config"] = {**shareable(kept.get("config", {})), **unchangeable(host.record.settings.get("config", {}))}
    if "registry_files" in spec.source and host.facts:
        variable, read = spec.source.get("registries_variable", "k3s_registries"), spec.source["registry_files"]
        found = registries.with_sent_files(spec.settings["registries"], variable, read, host.facts.present_paths)
        kept["registries"], kept["registry_files"] = found
    moves = spec.address != _known_address(host, fleet) or dual_stack.gets_another_address(host, now)
    if spec.address and (host.is_new or "address" in kept or moves):
        kept["address"] = spec.address
    elif _lost_address(host):
        kept["address"] = host.address
    if not host.is_new:
        return kept if host.record else {**_record_from_files(host, now), **kept}
    model = fleet.model_for(host.role)
    theirs = installed_settings(model.installation if model else None)
    if "config" in kept and "config" not in spec.settings:
        kept["config"] = shareable(kept["config"])
    peer = model or first_server(fleet)
    if "registries" not in kept and peer and peer.installation and paths.REGISTRIES in peer.installation.files:
        kept["registries"] = peer.installation.files[paths.REGISTRIES]
    variables = model.installation.facts.get("variables") if model and model.installation else None
    if variables:
        # Those that are the peer's own k3s_env come and go with that variable.
        own_env = model.record.settings.get("env", {}) if model and model.record else {}
        passed = {name: value for name, value in variables.items() if name not in {*now.env, *own_env}}
        kept["inherited_env"] = {name: shlex.quote(value) for name, value in passed.items()}
    # Our unit takes the place of the one that it may have had, so that one's flags move to a file.
    passed_on = shareable(layered(theirs.from_env, theirs.theirs, theirs.inherited, theirs.flags))
    if theirs.layout and theirs.layout.data != paths.DEFAULT_DATA and "data-dir" not in theirs.effective:
        # It comes from K3S_DATA_DIR.
        passed_on["data-dir"] = theirs.layout.data
    own = layered(now.inherited, without_joining(now.flags))
    inherited = layered({key: value for key, value in passed_on.items() if key not in now.theirs}, own)
    enforcing = host.facts is not None and host.facts.system.selinux_enforcing
    return {**kept, "inherited": inherited, "address": host.address, "contact": spec.contact, "selinux": enforcing}


def _with_kubectl(host: FleetHost) -> FleetHost:
    """Returns a server with the change that its user's context for kubectl needs. One that it has is kept working."""
    source = host.spec.source if host.spec and host.is_control_plane else {}
    has = host.installation.facts.get("kubectl", {}) if host.installation else {}
    if not source.get("user_kubectl", bool(has)):
        return replace(host, loses_kubectl=bool(has))
    user = (source.get("login_user") if "user_kubectl" in source else "") or has.get("user", "")
    return host if has == {"user": user, "works": True} and not host.is_new else replace(host, kubectl_user=user)


def _with_servers_switches(host: FleetHost, fleet: Fleet, kept: Data) -> tuple[Data, list[str]]:
    """Notes in an agent's record which of the servers' switches it starts with. Also returns those that change."""
    server = None if host.is_control_plane else first_server(fleet)
    if server is None:
        return kept, []
    before = after = read_by_agents(cluster_values(fleet))
    if not host.is_new and host.record:
        before = host.record.settings.get(_SWITCHES, [])
    elif not host.is_new:
        before = read_by_agents(installed_settings(server.installation).effective)
    others = {key: value for key, value in kept.items() if key != _SWITCHES}
    return {**others, _SWITCHES: after} if after else others, sorted({*before} ^ {*after})


def _lost_address(host: FleetHost) -> str:
    """Returns the address that we gave k3s as node-ip if the host no longer has it. k3s does not run without it."""
    pinned = host.record.settings.get("address", "") if host.record else ""
    return "" if pinned in addresses_of(host) else str(pinned)


def _record_from_files(host: FleetHost, now: SettingLayers) -> dict[str, Any]:
    """Returns the settings of a record that the host has lost, as far as our files on it tell."""
    present = host.installation.files if host.installation else {}
    prefix = now.layout.manifest("").removesuffix(".yaml") if now.layout else "-"
    ours = dict(now.ours)
    env = parse_environment(present.get(ENVIRONMENT_FILE, "").splitlines())
    asked = host.spec.settings.get("env", {}) if host.spec else {}
    proxy = {name: unquoted(value) for name, value in env.items() if name in _PROXY_NAMES and name not in asked}
    found = {
        "inherited": now.inherited,
        "interface": ours.pop(flannel.INTERFACE) if flannel.is_ours(host, ours) else "",
        "address": ours.pop("node-ip", "").partition(",")[0],
        "tls_sans": ours.pop("tls-san", []),
        "selinux": ours.pop("selinux") if ours.get("selinux") == "true" else "",
        "config": ours,
        "proxy": proxy,
        "env": {name: value for name, value in env.items() if name not in proxy},
        "manifests": {
            path[len(prefix) : -len(".yaml")]: text for path, text in present.items() if path.startswith(prefix)
        },
    }
    return without_empty(found)


def _known_address(host: FleetHost, fleet: Fleet) -> str:
    known = fleet.kube_node(host.name)
    if host.installation and host.installation.address:
        return host.installation.address
    return known.address if known else host.facts.system.default_address if host.facts else ""


def _desired_settings(host: FleetHost, now: SettingLayers, kept: Data) -> SettingLayers:
    """Returns the k3s settings that the host should start with."""
    addresses = ",".join(filter(None, (kept.get("address"), kept.get(dual_stack.IPV6_ADDRESS))))
    ours: Values = {"node-ip": addresses} if addresses else {}
    ours.update({flannel.INTERFACE: kept["interface"]} if kept.get("interface") else {})
    ours.update({"selinux": "true"} if kept.get("selinux") else {})
    if host.is_control_plane:
        reached_at = kept.get("contact"), _endpoint_name(host, now, kept), kept.get(VIRTUAL_ADDRESS)
        names = dict.fromkeys((*reached_at, *kept.get("tls_sans", ())))
        ours["tls-san"] = [name for name in names if name and name != host.address]
        ours.update(_quicker_election(now, kept) if kept.get(VIRTUAL_ADDRESS) else {})
    base = replace(now, inherited=kept.get("inherited", {}), ours={}, flags={} if host.is_new else now.flags)
    config = dict(kept.get("config", {}))
    target = host.installation.facts.get("data_target") if host.installation else None
    if now.layout and target != now.layout.data and config.get("data-dir", "").rstrip("/") == target:
        # A link already leads there.
        del config["data-dir"]
    return replace(base, ours=additions(layered(ours, config), base.effective))


def _quicker_election(now: SettingLayers, kept: Data) -> Values:
    """Returns the setting with which etcd elects a leader about as fast as a virtual address moves.

    With k3s's own, an election takes 5 to 10 seconds. Timing that the user has chosen stays.
    """
    given = layered(now.theirs, now.flags, kept.get("inherited", {}), kept.get("config", {})).get("etcd-arg", ())
    chosen = any(argument.lstrip("-").startswith(("election-timeout", "heartbeat-interval")) for argument in given)
    return {} if chosen else {"etcd-arg": ["election-timeout=3000"]}


def _endpoint_name(host: FleetHost, now: SettingLayers, kept: Data) -> str | None:
    """Returns the endpoint's name for the certificate, unless that would cost a member a restart for nothing."""
    name = urlsplit(f"//{kept.get('api_endpoint') or ''}").hostname
    if host.is_new or name in now.ours.get("tls-san", ()):
        return name
    # k3s puts the node's own name there by itself, and another server's never leads here.
    covered = (host.name, *(listed.lower() for listed in now.effective.get("tls-san", ())))
    return None if name in covered or (host.spec and host.spec.source.get("endpoint_is_another_server")) else name


def _layout(host: FleetHost, now: SettingLayers, desired: SettingLayers) -> Layout:
    if now.layout and not host.is_new:
        return now.layout
    data = desired.effective.get("data-dir", now.layout.data if now.layout else paths.DEFAULT_DATA).rstrip("/")
    binary, external = now.layout.binary if now.layout else BINARY, external_datastore.is_used(host, desired.effective)
    return Layout(host.role, UNIT_NAMES[host.role], binary, data=data, external_datastore=external)


def _credentials(kept: Data) -> list[str]:
    """Returns the passwords and tokens in the settings, which messages must hide."""
    logins = re.findall(
        r"""(?m)\b(?:password|auth|identity_token)["']?: +["']?([^\s"'{]+)""", kept.get("registries", "")
    )
    env = {**kept.get("inherited_env", {}), **kept.get("env", {})}
    logins += secrets_in_data({name: unquoted(value) for name, value in env.items()})
    return [*logins, *filter(None, (urlsplit(url).password for url in kept.get("proxy", {}).values()))]
