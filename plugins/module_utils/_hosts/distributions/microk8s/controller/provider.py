"""Works out what each host's MicroK8s should have, and how that differs from what it has."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from ....._core.codec import Data
from ....._core.errors import Problem, RefusalError, refusal
from ....._core.names import is_address, is_dns_name
from ....._model import policy
from ....._model.node import Role
from ....._model.snapshots import CA_DIGEST, Snapshot
from ....._model.versions import numbers
from ....._registries import mirrors
from ....model.capabilities import FleetCapabilities
from ....model.facts import Installation
from ....model.fleet import Fleet, addresses_of
from ....model.host import Drift, FleetHost
from ....model.keepalived import VIRTUAL_ADDRESS
from ....model.proxy import complete_proxy
from ....model.spec import HostSpec
from ....plan.addons import asked_addons
from ....plan.provider import Provider, Target, kept_settings, offered
from ....preflight.needs import Needs, PortNeed
from .. import channels, layout
from ..host import rbac
from ..host.addons import HARDENING, OF_A_NODE, data_problem, renamed_problem
from ..host.settings import CONTAINERD_TEMPLATE, names_differ, registries_differ
from ..host.snapd import snap_name
from ..host.sudo import sudo_rs_problems
from . import registries
from .options import parse_spec

_SERVERS = (Role.CONTROL_PLANE,)
_ALL = (Role.CONTROL_PLANE, Role.WORKER)
_KUBELET_PORT = 10250
_VXLAN_PORT = 4789
_AUTH_FLAG = "token-auth-file"
# The first version whose new clusters have no file of tokens.
_CERTIFICATES_ONLY = (1, 28)


class MicroK8sProvider(Provider):
    capabilities = FleetCapabilities(
        layout.NAME,
        layout.API_PORT,
        workers_join_together=False,
        resolves_version=False,
        data_folder="/var/snap",
        node_addons=OF_A_NODE,
        stopping_addons=(HARDENING,),
    )
    version_variables = "microk8s_channel or microk8s_snap_dir"

    def read_variables(self, options: Data, host: Data, find_file: Callable[[str], str]) -> tuple[Data, Data]:
        return registries.read_registry_files(options, find_file), host

    def spec(self, options: Data, role: Role, common: HostSpec) -> HostSpec:  # noqa: ARG002
        return parse_spec(options, common)

    def complete(self, host: FleetHost, fleet: Fleet) -> FleetHost:
        if host.spec is None or host.facts is None:
            return host
        kept = _settings_to_record(host, host.spec, fleet)
        before = host.record.settings.get("users", ()) if host.record else ()
        settings: dict[str, object] = {"kept": kept, "former_users": sorted(set(before) - set(kept.get("users", ())))}
        settings["secrets"] = mirrors.secrets_in(kept.get("registries", {}))
        # It is not for the record, so that taking back another setting never turns RBAC off.
        settings["rbac"] = host.is_control_plane and _needs_rbac(fleet)
        host = replace(host, settings=settings, spec_problems=tuple(_spec_problems(host, host.spec, fleet)))
        if host.is_new:
            return replace(host, package=_package(host, fleet))
        if host.installation is None:
            return host
        return _with_config_path(replace(host, drift=_drift(host, host.installation, fleet)), host.installation)

    def needs(self, fleet: Fleet) -> Needs:
        ports = (
            PortNeed(self.api_port(fleet), "tcp", _SERVERS, _ALL, public=True),
            # Nodes join through it, and add-ons reconfigure every node through it.
            PortNeed(layout.AGENT_PORT, "tcp", _SERVERS, _ALL),
            PortNeed(layout.AGENT_PORT, "tcp", (Role.WORKER,), _SERVERS),
            PortNeed(layout.DQLITE_PORT, "tcp", _SERVERS, _SERVERS),
            PortNeed(_KUBELET_PORT, "tcp", _ALL, _ALL),
            PortNeed(_VXLAN_PORT, "udp", _ALL, _ALL),
        )
        return Needs(
            ports=ports,
            ranges=_ranges(fleet),
            units=("snap.microk8s.",),
            data_folder=self.capabilities.data_folder,
            unconfined_lxc=True,
        )

    def expects_dns(self, fleet: Fleet) -> bool:
        addons = asked_addons(fleet)
        if "dns" in addons:
            return addons["dns"] is not None
        if "ha-cluster" in fleet.view.addons:
            return "dns" in fleet.view.addons
        found = _oldest_installation(fleet)
        return found is None or bool(found.facts["dns"])

    def fixed(self, fleet: Fleet) -> Mapping[str, str]:
        return {"the ranges": ",".join(_ranges(fleet))}

    def digests(self, fleet: Fleet) -> Mapping[str, str]:
        has_tokens = any(host.installation.facts.get("token_file") for host in fleet.servers if host.installation)
        return {_AUTH_FLAG: "set"} if has_tokens else {}

    def restore_problems(self, fleet: Fleet, snapshot: Snapshot) -> Iterator[Problem]:
        origin = snapshot.origin
        has_tokens = _AUTH_FLAG in origin.fixed or numbers(origin.version) < _CERTIFICATES_ONLY
        own = {host.installation.ca_digest for host in fleet.control_planes if host.installation}
        if has_tokens and origin.fixed.get(CA_DIGEST) not in own:
            message = (
                "The archive's cluster accepts the tokens in its hosts' known_tokens.csv, which the archive does not "
                f"hold. On the hosts of {fleet.name}, clients with those tokens would be turned away."
            )
            remedy = "Restore it in place, or put tokens_not_restored in evenkeel_ignore_problems to give them up."
            yield Problem("tokens_not_restored", message, remedy)

    def spec_for_archive(self, spec: HostSpec, snapshot: Snapshot, *, bootstraps: bool) -> HostSpec:
        channel = {"channel": f"{channels.minor(snapshot.origin.version)}/stable"} if bootstraps else {}
        return replace(spec, settings={**channel, **spec.settings})

    def inquiry(self, spec: HostSpec) -> Data | None:
        return None if "folder" in spec.source else {"channel": spec.settings.get("channel", "")}

    def target(self, host: FleetHost, fleet: Fleet) -> Target:  # noqa: ARG002
        spec, found = host.spec, host.installation
        if spec is None or found is None or host.facts is None:
            return Target("", {}, differs=False)
        if "folder" in spec.source:
            for problem in _file_problems(host, spec):
                raise RefusalError(problem)
            files = _snap_files(spec.source["files"])
            snap = next(name for name in files if name.endswith(".snap") and snap_name(name) == layout.NAME)
            return Target("", {"version": "", "files": files}, host.facts.staged.get(snap) != files[snap]["sha256"])
        channel = channels.in_full(spec.settings.get("channel", ""), found.facts["channel"])
        if not channel:
            return Target(found.version, {"version": found.version, "files": {}}, differs=False, asked=False)
        if ("-strict" in channel) != found.facts["strict"]:
            message = f"{host.host} cannot go to {channel}: MicroK8s cannot change between classic and strict."
            raise refusal("fixed_option", message, "Choose a track of the kind that it has.", host.name)
        version = offered(host)
        package = {"version": version, "files": {}, "channel": channel}
        return Target(version, package, (version, channel) != (found.version, found.facts["channel"]))


def _with_config_path(host: FleetHost, found: Installation) -> FleetHost:
    """Adds the folder for the registries' files to the host's settings, or the reason why it cannot be given them."""
    sources, template = host.settings["kept"].get("registries"), found.files.get(CONTAINERD_TEMPLATE, "")
    # The host puts the snap's own template in the place of one that was emptied.
    if not sources or "plugins" not in template:
        return host
    try:
        folder = registries.config_path(template, sources, host.name)
    except RefusalError as error:
        return replace(host, spec_problems=(*host.spec_problems, *error.problems))
    return replace(host, settings={**host.settings, "config_path": folder})


def _oldest_installation(fleet: Fleet) -> Installation | None:
    """Returns the installation of the control plane with the oldest version, which new hosts match."""
    found = [host.installation for host in fleet.servers if host.installation]
    oldest = policy.version_for_new_node(own.version for own in found)
    return next((own for own in found if own.version == oldest), next(iter(found), None))


def _needs_rbac(fleet: Fleet) -> bool:
    """Returns whether every control plane is to enforce RBAC: if the variable says so or, without it, if any does.

    Each gets the flag as a setting of its own. `microk8s enable rbac` stops at the first node that it cannot reach,
    and restarts nothing when it is run again.
    """
    asked = asked_addons(fleet)
    if rbac.ADDON in asked:
        return asked[rbac.ADDON] is not None
    # The variable may say no, in a run whose tags leave it out.
    if any(host.spec.source.get("skips_addons") for host in fleet.control_planes if host.spec):
        return False
    return any(host.installation.facts.get("rbac") for host in fleet.servers if host.installation)


def _ranges(fleet: Fleet) -> tuple[str, ...]:
    found = _oldest_installation(fleet)
    return tuple(found.facts["ranges"]) if found else (layout.POD_RANGE, layout.SERVICE_RANGE)


def _settings_to_record(host: FleetHost, spec: HostSpec, fleet: Fleet) -> Data:
    """Returns the settings that the host should have, in the form that its record keeps."""
    kept = kept_settings(host, fleet, own=("contact", "address", "users"), suspect=("registries", "proxy", "tls_sans"))
    if "registries" in spec.source and host.facts:
        kept["registries"] = registries.for_host(spec.source, host.facts.present_paths)
    pinned = kept.get("address") or (host.installation.facts["node_ip"] if host.installation else "")
    # A kubelet does not run on an address that its host has lost.
    lost = pinned and not host.is_new and pinned not in addresses_of(host)
    # Unless its address is set, a lone node restarts every container each time that the virtual one comes or goes.
    if spec.address or lost or kept.get(VIRTUAL_ADDRESS):
        kept["address"] = host.address
    contact = spec.contact.lower()
    if host.is_new and host.is_control_plane and (is_address(contact) or is_dns_name(contact)):
        kept["contact"] = contact
    return complete_proxy(kept, host, fleet, (*_ranges(fleet), f".{layout.DOMAIN}"))


def _bootstrap_channel(fleet: Fleet) -> str:
    asked = (host.spec.settings.get("channel") for host in fleet.control_planes if host.spec)
    return next(filter(None, asked), "")


def _package(host: FleetHost, fleet: Fleet) -> Data:
    """Returns what a new host installs: a channel or files, and the minor version that they must give."""
    oldest, source = _oldest_installation(fleet), host.spec.source if host.spec else {}
    return {
        "channel": channels.channel_like(oldest) if oldest else _bootstrap_channel(fleet),
        "minor": channels.minor(oldest.version) if oldest else "",
        "family": host.facts.system.family if host.facts else "",
        "files": _snap_files(source.get("files", {})),
    }


def _snap_files(files: Data) -> Data:
    return {name: file for name, file in files.items() if name.endswith((".snap", ".assert", ".tar"))}


def _drift(host: FleetHost, found: Installation, fleet: Fleet) -> Drift:
    """Returns the names of the settings that differ on the host, split by whether they need a restart."""
    kept, facts, known = host.settings["kept"], found.facts, fleet.kube_node(host.name)
    address = facts["node_ip"] or (known.address if known else "") or kept.get("address")
    users, reissue = set(facts["users"]), _kubelet_certificate_lacks_address(host, found, fleet)
    restarting = {
        "the API's names": host.is_control_plane and names_differ(kept, facts),
        "address": kept.get("address", address) != address,
        "the kubelet's certificate": reissue,
        "proxy": kept.get("proxy_env", {}) != facts["proxy_env"],
        "registries": registries_differ(kept, facts),
        "RBAC": host.settings["rbac"] and (facts.get("rbac") is False or (facts.get("rbac") and host.ignores_rbac)),
    }
    quiet = {
        "restarts without a limit": not facts["guarded"],
        "AppArmor profiles at boot": facts.get("loads_profiles") is False,
        "hold": facts["held"] is not None and kept["hold"] != facts["held"],
        "users": not users.issuperset(kept.get("users", ())) or not users.isdisjoint(host.settings["former_users"]),
    }
    needs_restart = tuple(name for name, differs in restarting.items() if differs)
    others = tuple(name for name, differs in quiet.items() if differs)
    unrecorded = host.record is None or (host.record.settings != kept and not needs_restart)
    return Drift(needs_restart, others or (("record",) if unrecorded else ()), reissue=reissue)


def _kubelet_certificate_lacks_address(host: FleetHost, found: Installation, fleet: Fleet) -> bool:
    """Returns whether the API server would refuse the kubelet, whose certificate has the addresses that it joined with.

    One without any address is from before 1.28, when API servers did not check it.
    """
    known, named = fleet.kube_node(host.name), set(filter(is_address, found.facts.get("kubelet_names", ())))
    needed = addresses_of(host) & {host.address, known.address if known else ""}
    return bool(named) and not needed <= named


def _spec_problems(host: FleetHost, spec: HostSpec, fleet: Fleet) -> Iterator[Problem]:
    yield from _channel_problems(host, spec.settings.get("channel", ""), fleet)
    if host.is_new and "folder" in spec.source:
        yield from _file_problems(host, spec)
    elif host.is_new and host.facts and host.facts.system.sudo_rs:
        # Of files and of the store's default channel, only the host can tell the version.
        channel = _package(host, fleet)["channel"]
        yield from sudo_rs_problems(host.host, channel, strict="-strict" in channel)
    if host.host == next((other.host for other in fleet.hosts if other.managed), None):
        addons = (spec.addons or {}).items()
        yield from filter(None, (data_problem(name, fleet.view.addons.get(name), words) for name, words in addons))
        # ha-cluster is in every list that is complete.
        if not fleet.members or "ha-cluster" in fleet.view.addons:
            yield from filter(None, (renamed_problem(n, fleet.view.addons.get(n), words) for n, words in addons))


def _file_problems(host: FleetHost, spec: HostSpec) -> Iterator[Problem]:
    names = [snap_name(name) for name in spec.source.get("files", ()) if name.endswith(".snap")]
    if names.count(layout.NAME) != 1:
        message = f"{spec.source['folder']} has {names.count(layout.NAME)} files microk8s*.snap, and needs one."
        yield Problem("offline_files", message, "Get it with `snap download microk8s`.", host.host)


def _channel_problems(host: FleetHost, asked: str, fleet: Fleet) -> Iterator[Problem]:
    """Yields a problem if microk8s_channel is not the cluster's. Only an upgrade changes the channel."""
    subject = fleet.model_for(Role.CONTROL_PLANE) if host.is_new else host
    if not asked:
        return
    if subject is None or subject.installation is None:
        if host.is_new and asked != _bootstrap_channel(fleet):
            message = f"{host.host} asks for the channel {asked}, and the first control plane does not."
            yield Problem("fixed_option", message, "Give all hosts of a cluster one microk8s_channel.", host.host)
        return
    found = subject.installation
    # A host that joined a cluster on `latest` follows its version's track instead.
    as_before = not channels.minor(asked) and subject.record and subject.record.settings.get("channel") == asked
    if not channels.follows(found, asked) and not as_before:
        has = found.facts["channel"] or found.version
        message = f"microk8s_channel of {host.host} is {asked}, but the cluster's {subject.host} is on {has}."
        remedy = "Run evenkeel.kube.upgrade, or leave the variable out."
        yield Problem("fixed_option", message, remedy, host.host)
