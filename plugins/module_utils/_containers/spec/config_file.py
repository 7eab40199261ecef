"""The cluster module's option `config`: reading it, and putting the task's own options on top."""

from __future__ import annotations

import os
import re
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from ..._core.errors import KubeError, Problem, refusal, warning
from ..._core.names import checked_name, is_address, is_range, tag_of
from ..._core.yaml_values import as_yaml
from ..._model import versions
from ..._model.node import Role
from ..._model.spec import State
from ..distributions.config_files import documents, variables
from ..distributions.config_files.reading import Reading
from ..distributions.config_files.shapes import naming, shaped
from ..distributions.table import DISTRIBUTIONS
from ..job import EngineJob
from ..model import addresses
from ..model.config import FOR_NODES, REGISTRY
from ..model.mounts import checked_mounts
from ..model.observed import Observed
from ..model.ports import checked_ports
from ..model.record import Record
from ..model.spec import ClusterSpec
from ..plan import config_changes

_FORMATS = {name: distribution.config_format for name, distribution in DISTRIBUTIONS.items()}
_EXPANDING = [version for form in _FORMATS.values() if form.EXPANDS_VARIABLES for version in form.API_VERSIONS]
_GROUP = "|".join({re.escape(version.partition("/")[0]) for version in _EXPANDING})
_EXPANDS = re.compile(rf"(?m)^[^#\r\n]*apiVersion[\"']?\s*:\s*[\"']?(?:{_GROUP})/")


@contextmanager
def naming_unset() -> Iterator[set[str]]:
    """Gives a set to collect unset variables in, and names them in any error, since they are its likely cause."""
    unset: set[str] = set()
    try:
        yield unset
    except KubeError as error:
        if not unset:
            raise
        warnings = [_unset_warning(variable) for variable in sorted(unset)]
        raise KubeError(" ".join(map(str, (error, *warnings))), [*error.problems, *warnings]) from error


def _unset_warning(variable: str) -> Problem:
    message = f"The config uses ${variable}, which is not set, so it is empty there, as it is for k3d."
    return warning("unset_variable", message, "Set it in the task's environment.")


def read(params: Mapping[str, Any], unset: set[str]) -> Reading:
    try:
        document, folder = _document(params["config"], unset)
    except KubeError as error:
        raise KubeError(str(error), error.problems or [Problem("bad_config", str(error), "Correct it.")]) from error
    version = document.get("apiVersion")
    distribution = next((name for name, form in _FORMATS.items() if version in form.API_VERSIONS), None)
    if distribution is None or str(document.get("kind")).lower() != _FORMATS[distribution].KIND.lower():
        known = "; or ".join(f"kind {form.KIND} of {', '.join(form.API_VERSIONS)}" for form in _FORMATS.values())
        message = (
            f"The config has the apiVersion {version or '(none)'} and the kind {document.get('kind') or '(none)'}."
        )
        raise refusal("bad_config", message, f"It must be {known}.")
    if params["distribution"] not in (None, distribution):
        message = f"The config, of {version}, is for a {distribution} cluster, not a {params['distribution']} one."
        raise refusal("bad_config", message, "Leave distribution out, or give the other tool's file.")
    form = _FORMATS[distribution]
    name = params["name"] or shaped(form.name_in(document) or "", str, "name")
    if not name and unset and params["state"] == State.ABSENT.value:
        message = f"The config gives no name, and uses {', '.join(sorted(unset))}, which the environment lacks."
        raise refusal("bad_config", message, f"Set name, so that {form.DEFAULT_NAME} is not removed by mistake.")
    if name and params["state"] != State.ABSENT.value:
        # Before the names of nodes, which are made from it, are found to be wrong.
        checked_name(name, "cluster name", DISTRIBUTIONS[distribution].capabilities.longest_cluster_name)
    reading = Reading(DISTRIBUTIONS[distribution].capabilities, name or form.DEFAULT_NAME, params, folder)
    # A cluster can be removed although files that its config names are gone.
    if params["state"] != State.ABSENT.value:
        form.read(document, reading)
    elif not name:
        # The name may be there and misspelt, and the default one be another cluster's.
        form.checked(document)
    reading.warnings += map(_unset_warning, sorted(unset))
    return reading


def options(reading: Reading) -> dict[str, Any]:
    """The module's options, with those that the task leaves out taken from the file."""
    given = reading.given
    found = {**given, **{key: value for key, value in reading.options.items() if given[key] is None}}
    if given["registries"] and reading.options.get("registries"):
        found["registries"] = {**reading.options["registries"], **given["registries"]}
    return {**found, "name": reading.name, "distribution": reading.capabilities.name}


def completed(wanted: ClusterSpec, reading: Reading) -> ClusterSpec:
    """With what the file asks for beyond the options."""
    gave = ["registries"] if reading.options.get("registries") else []
    if wanted.ports is None and reading.ports:
        with naming("ports"):
            wanted, gave = replace(wanted, ports=checked_ports(reading.ports)), [*gave, "ports"]
    if wanted.mounts is None and reading.mounts:
        with naming("mounts"):
            wanted, gave = replace(wanted, mounts=checked_mounts(reading.mounts)), [*gave, "mounts"]
    if reading.settings:
        layers = (reading.settings, wanted.settings or {})
        both = {role.value: {k: v for layer in layers for k, v in layer.get(role.value, {}).items()} for role in Role}
        wanted, gave = replace(wanted, settings={role: both[role] for role in both if both[role]}), [*gave, "settings"]
    targets = reading.port_targets if "ports" in gave else {}
    for_nodes = sorted({entry for entry in reading.for_nodes if entry == REGISTRY or "ports" in gave})
    cluster = {**reading.cluster, **({FOR_NODES: for_nodes} if for_nodes else {})}
    return replace(wanted, config=replace(reading.config, cluster=cluster, port_targets=targets, options=gave))


def with_api_address(job: EngineJob, wanted: ClusterSpec) -> ClusterSpec:
    """Has a new cluster's API listen where its kubeconfig will point, if a k3d file has a host and no hostIP."""
    host = wanted.config.cluster.get("kubeAPI.host") if wanted.config else None
    if host is None or wanted.api_address or host.rpartition(".")[2] == "localhost":
        return wanted
    if is_address(host):
        return replace(wanted, api_address=str(ip_address(host)))
    try:
        address = job.deadline.call(lambda: socket.gethostbyname(host), f"the address of {host}")
    except OSError:
        address = ""
    # Where a name leads can change, so only loopback is taken from it.
    if not (address and ip_address(address).is_loopback):
        message = f"The config's kubeAPI.host is {host}, and without hostIP the API would listen only on loopback."
        raise refusal("bad_config", message, "Set kubeAPI.hostIP to the address to listen on, or to 0.0.0.0 for all.")
    return replace(wanted, api_address=address)


def for_network(job: EngineJob, wanted: ClusterSpec) -> ClusterSpec:
    """Publishes nothing on the gateway of a user's network unless the engine's host has the address that we expect."""
    if wanted.config is None or not {"network", FOR_NODES} <= wanted.config.cluster.keys():
        return wanted
    network = job.engine.network(wanted.config.cluster["network"], job.deadline)
    if network is None or _has_usual_gateway(network):
        return wanted
    cluster = {key: value for key, value in wanted.config.cluster.items() if key != FOR_NODES}
    return replace(wanted, config=replace(wanted.config, cluster=cluster))


def _has_usual_gateway(network: Mapping[str, Any]) -> bool:
    pools = [p for p in (network.get("IPAM") or {}).get("Config") or () if is_range(p.get("Subnet", ""))]
    return (network.get("Driver"), bool(network.get("Internal"))) == ("bridge", False) and all(
        (pool.get("Gateway") or addresses.gateway(pool.get("IPRange") or pool["Subnet"]))
        == addresses.gateway(pool["Subnet"])
        for pool in pools
    )


def with_neighbours(job: EngineJob, wanted: ClusterSpec, observed: Observed) -> Observed:
    """The addresses that are taken on the network which a new cluster is to share."""
    network = wanted.config.cluster.get("network") if wanted.config else None
    if network is None or observed.record:
        return observed
    pools = ((job.engine.network(network, job.deadline) or {}).get("IPAM") or {}).get("Config") or ()
    taken = {pool.get("Gateway") for pool in pools}
    for container in job.engine.containers(job.deadline):
        endpoint = ((container.get("NetworkSettings") or {}).get("Networks") or {}).get(network) or {}
        taken |= {endpoint.get("IPAddress"), (endpoint.get("IPAMConfig") or {}).get("IPv4Address")}
    return replace(observed, surroundings=replace(observed.surroundings, addresses=frozenset(filter(None, taken))))


def remarks(wanted: ClusterSpec, observed: Observed, record: Record | None) -> list[Problem]:
    """On the config against the record that is planned. Refuses patches that cannot be applied."""
    if wanted.config is None or record is None:
        return []
    running = [node.version for node in observed.api.nodes.values()] if observed.api else []
    texts = (tag_of(wanted.upgrade.image or record.image), *running)
    version = next((text for text in texts if versions.numbers(text)[:1] == (1,)), "")
    return [
        *config_changes.remarks(wanted.config, wanted.settings or {}, observed.record, record),
        *DISTRIBUTIONS[record.distribution].review(replace(record, config=wanted.config), observed.engine, version),
    ]


def _document(given: object, unset: set[str]) -> tuple[Mapping[str, Any], Path]:
    """With the folder that its files are in. Adds the variables that it uses and that are not set to `unset`."""
    folder, what = Path.cwd(), "The config"
    if isinstance(given, Mapping):
        # Through the reader of files, for its bounds.
        given = as_yaml(given)
        (document,) = documents.load(given, what, typed=True) or [{}]
        if document.get("apiVersion") not in _EXPANDING:
            return document, folder
        return variables.expanded(document, lambda name: _variable(name, unset)), folder
    if not isinstance(given, str) or not given.strip():
        raise KubeError("config must be the path of a kind or k3d config file, its text, or a mapping.")
    text = given.removeprefix("\ufeff")
    if "\n" not in text.strip() and not text.lstrip().startswith("{"):
        path = Path(os.path.expanduser(text.strip())).absolute()  # noqa: PTH111 - Path's raises for an unknown user
        text, folder, what = documents.read_text(path, what), path.parent, f"{what} {path}"
    if _EXPANDS.search(text):
        # Only for the warning, which a variable in a comment does not earn.
        variables.expanded(re.sub(r"(?m)(^|\s)#.*", "", text), lambda name: _variable(name, unset))
        text = variables.expanded(text, lambda name: _variable(name, set()))
    found = documents.load(text, what, typed=False)
    if len(found) != 1 or not isinstance(found[0], Mapping):
        has = f"{len(found)} documents" if len(found) > 1 else "no mapping" if found else "nothing in it"
        raise refusal("bad_config", f"{what} has {has}.", "It needs one document, with apiVersion and kind.")
    return found[0], folder


def _variable(name: str, unset: set[str]) -> str:
    if name not in os.environ:
        unset.add(name)
    return os.environ.get(name, "")
