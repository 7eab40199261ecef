"""Parses the variables of one host of the play into its spec and the options of the run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from ipaddress import ip_address
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ...module_utils._core.codec import Data, decode
from ...module_utils._core.deadline import LONGEST_TIMEOUT
from ...module_utils._core.errors import KubeError
from ...module_utils._core.names import checked_address, checked_name, is_address, is_dns_name
from ...module_utils._hosts.model.keepalived import VIRTUAL_ADDRESS
from ...module_utils._hosts.model.proxy import parse_proxy
from ...module_utils._hosts.model.spec import HostSpec
from ...module_utils._model.labels import parse_labels, parse_taints
from ...module_utils._model.node import Role
from ...module_utils._model.snapshots import Retention, parse_retention
from ...module_utils._model.spec import Removal
from .run_directory import RunDirectory
from .table import PROVIDERS


@dataclass(frozen=True)
class RunOptions:
    """The variables that are about the whole run. A cluster goes by those of its first control plane in the play."""

    operation: str = "site"
    timeout: int = 600
    kubeconfig: str = ""
    merge_kubeconfig: bool = False
    # The name of the kubeconfig's entries, if it is not the cluster's.
    context: str = ""
    batch: int = 1
    recover: bool = False
    remove: tuple[str, ...] = ()
    removal: Removal = field(default_factory=Removal)
    # The archive's path on the controller.
    snapshot: str = ""
    # None unless it is asked for. False stands for a later plan of the run, which repeats nothing.
    force: bool | None = None
    retention: Retention = field(default_factory=Retention)
    ignore_problems: tuple[str, ...] = ()


@dataclass(frozen=True)
class HostVariables:
    cluster: str
    role: Role = Role.WORKER
    spec: HostSpec | None = None
    options: RunOptions = field(default_factory=RunOptions)
    # Why its variables cannot be followed.
    error: str = ""


def parse_host_variables(
    args: Data, find: Callable[[str], str], find_file: Callable[[str], str] = str
) -> HostVariables:
    """Returns what a host's variables ask for, or why they are wrong. Null counts as not set.

    `find` and `find_file` give the full path of a folder and of a file on the controller.
    """
    provider, given = PROVIDERS[args["distribution"]], _without_nulls(args["host"])
    options = _without_nulls(args["options"])
    cluster = str(options.pop("name", ""))
    role = Role(given.get("role", Role.WORKER))
    try:
        if provider.capabilities.makes_nodes:
            checked_name(cluster, "cluster name")
            if "role" not in given:
                raise KubeError(f"It is in none of the groups {', '.join(given['groups'])}.")
        settings, host = provider.read_variables(options, given, find_file)
        spec = provider.spec(settings, role, _common_spec(settings, host))
        if "folder" in spec.source:
            spec = replace(spec, source={**spec.source, "folder": find(spec.source["folder"])})
        return HostVariables(cluster, role, spec, _run_options(settings, _without_nulls(args["run"])))
    except KubeError as error:
        return HostVariables(cluster, role, error=str(error))


def store_variables(host: str, variables: HostVariables) -> None:
    """Keeps a host's variables for the run that is about to begin."""
    RunDirectory.unnamed().put(f"variables {host}", variables)


def load_variables(run_directory: RunDirectory, hosts: Iterable[str]) -> dict[str, HostVariables]:
    """Returns the stored variables of those of the hosts that have any."""
    found = ((host, run_directory.get(f"variables {host}")) for host in hosts)
    return {host: decode(HostVariables, data) for host, data in found if data}


def _without_nulls(variables: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in variables.items() if value is not None}


def _common_spec(options: Data, given: Data) -> HostSpec:
    settings: dict[str, Any] = {}
    if "proxy" in given:
        settings["proxy"] = parse_proxy(given["proxy"])
    if "tls_sans" in options:
        settings["tls_sans"] = [_certificate_name(name, "tls_sans") for name in _listed(options["tls_sans"])]
    if "api_endpoint" in options:
        settings["api_endpoint"] = _endpoint(str(options["api_endpoint"]).strip())
    if VIRTUAL_ADDRESS in given:
        settings[VIRTUAL_ADDRESS] = _virtual_address(str(given[VIRTUAL_ADDRESS]).strip())
    if not isinstance(given.get("labels", {}), Mapping):
        raise KubeError("evenkeel_labels must be a mapping of names to values.")
    address = checked_address(str(given["address"]).strip(), "evenkeel_node_ip") if given.get("address") else None
    if address and ":" in address:
        raise KubeError(f"evenkeel_node_ip is {address}, and nodes need an IPv4 address.")
    return HostSpec(
        settings=settings,
        address=address,
        contact=_contact(str(given.get("contact", "")).lower()),
        labels=parse_labels(given["labels"]) if "labels" in given else None,
        taints=parse_taints(_listed(given["taints"])) if "taints" in given else None,
        preflight=options.get("preflight", True),
    )


def _virtual_address(text: str) -> str:
    if text and (not is_address(text) or ":" in text):
        raise KubeError(f"evenkeel_virtual_address is {text!r}, and must be an IPv4 address without a prefix length.")
    return text


def _contact(name: str) -> str:
    """Returns the name by which Ansible reaches a host, unless it is loopback, which would not lead to the API."""
    if is_address(name):
        return "" if ip_address(name).is_loopback else name
    return name if is_dns_name(name) and name != "localhost" else ""


def _listed(value: Any) -> list[Any]:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return value if isinstance(value, list) else [value]


def _certificate_name(value: object, what: str) -> str:
    name = str(value).strip().lower().removesuffix(".")
    if not is_address(name) and not is_dns_name(name.removeprefix("*.")):
        raise KubeError(f"{value!r} in {what} is neither a DNS name nor an address.")
    return name


def _endpoint(text: str) -> str:
    """Returns an api_endpoint as HOST or HOST:PORT."""
    try:
        url = urlsplit(f"//{text.removeprefix('https://').removesuffix('/')}")
        port = f":{url.port}" if url.port else ""
    except ValueError as error:
        raise KubeError(f"The api_endpoint {text!r} is not HOST or HOST:PORT.") from error
    if text and (url.path or url.username or not url.hostname or ":" in url.hostname):
        raise KubeError(f"The api_endpoint {text!r} is not HOST or HOST:PORT.")
    return f"{_certificate_name(url.hostname, 'api_endpoint')}{port}" if text else ""


def _run_options(options: Data, run: Data) -> RunOptions:
    path, snapshot = options.get("kubeconfig"), run.get("snapshot")
    if run["operation"] in ("backup", "restore") and not snapshot:
        raise KubeError("evenkeel_snapshot must name the archive, or a folder with a '/' at its end.")
    recover = run["operation"] == "site" and run.get("recover", False)
    return RunOptions(
        operation=run["operation"],
        timeout=_number(options.get("timeout", RunOptions.timeout), "timeout", LONGEST_TIMEOUT),
        kubeconfig=str(Path(path).expanduser().absolute()) if path else "",
        merge_kubeconfig=options.get("merge_kubeconfig", False),
        context=options.get("context", ""),
        batch=_number(run.get("batch", 1), "evenkeel_batch", LONGEST_TIMEOUT),
        recover=recover,
        remove=tuple(map(str, _listed(run.get("remove", [])))) if recover or run["operation"] == "remove_node" else (),
        removal=Removal(**{key: run[key] for key in ("drain", "delete_local_data", "ignore_disruption_budgets")}),
        snapshot=str(Path(snapshot).expanduser().absolute()) if snapshot else "",
        force=run.get("force") or None,
        retention=parse_retention(run.get("keep"), run.get("max_age"), "evenkeel_"),
        ignore_problems=tuple(map(str, _listed(run.get("ignore_problems", [])))),
    )


def _number(value: object, what: str, most: int) -> int:
    if not str(value).isdecimal() or not 0 < int(str(value)) <= most:
        raise KubeError(f"{what} must be a whole number from 1 to {most}, not {value!r}.")
    return int(str(value))
