"""The cluster module's option `config`: reading it, and putting the task's own options on top."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..._core.errors import KubeError, Problem, refusal, warning
from ..._core.names import checked_name
from ..._core.yaml_values import as_yaml
from ..._model.node import Role
from ..._model.spec import State
from ..distributions.config_files import documents
from ..distributions.config_files.documents import expanded
from ..distributions.config_files.reading import Reading
from ..distributions.config_files.schema import naming, validated
from ..distributions.table import DISTRIBUTIONS
from ..model.config import FOR_NODES, REGISTRY
from ..model.mounts import checked_mounts
from ..model.ports import checked_ports
from ..model.spec import ClusterSpec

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
    """Reads the config in the format of its distribution. Adds the variables that are not set to `unset`."""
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
    name = params["name"] or validated(form.name_in(document) or "", str, "name")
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
    """Returns the module's options, with those that the task leaves out taken from the file."""
    given = reading.given
    found = {**given, **{key: value for key, value in reading.options.items() if given[key] is None}}
    if given["registries"] and reading.options.get("registries"):
        found["registries"] = {**reading.options["registries"], **given["registries"]}
    return {**found, "name": reading.name, "distribution": reading.capabilities.name}


def completed(spec: ClusterSpec, reading: Reading) -> ClusterSpec:
    """Returns the spec with what the file asks for that no option can say."""
    gave = ["registries"] if reading.options.get("registries") else []
    if spec.ports is None and reading.ports:
        with naming("ports"):
            spec, gave = replace(spec, ports=checked_ports(reading.ports)), [*gave, "ports"]
    if spec.mounts is None and reading.mounts:
        with naming("mounts"):
            spec, gave = replace(spec, mounts=checked_mounts(reading.mounts)), [*gave, "mounts"]
    if reading.settings:
        layers = (reading.settings, spec.settings or {})
        both = {role.value: {k: v for layer in layers for k, v in layer.get(role.value, {}).items()} for role in Role}
        spec, gave = replace(spec, settings={role: both[role] for role in both if both[role]}), [*gave, "settings"]
    targets = reading.port_targets if "ports" in gave else {}
    for_nodes = sorted({entry for entry in reading.for_nodes if entry == REGISTRY or "ports" in gave})
    cluster = {**reading.cluster, **({FOR_NODES: for_nodes} if for_nodes else {})}
    return replace(spec, config=replace(reading.config, cluster=cluster, port_targets=targets, options=gave))


def _document(given: object, unset: set[str]) -> tuple[Mapping[str, Any], Path]:
    """Returns the config and the folder that its files are in. Adds the variables that are not set to `unset`."""
    folder, what = Path.cwd(), "The config"
    if isinstance(given, Mapping):
        # Through the reader of files, for its bounds.
        given = as_yaml(given)
        (document,) = documents.load(given, what, typed=True) or [{}]
        if document.get("apiVersion") not in _EXPANDING:
            return document, folder
        return expanded(document, lambda name: _variable(name, unset)), folder
    if not isinstance(given, str) or not given.strip():
        raise KubeError("config must be the path of a kind or k3d config file, its text, or a mapping.")
    text = given.removeprefix("\ufeff")
    if "\n" not in text.strip() and not text.lstrip().startswith("{"):
        path = Path(os.path.expanduser(text.strip())).absolute()  # noqa: PTH111 - Path's raises for an unknown user
        text, folder, what = documents.read_text(path, what), path.parent, f"{what} {path}"
    if _EXPANDS.search(text):
        # Only for the warning, which a variable in a comment does not earn.
        expanded(re.sub(r"(?m)(^|\s)#.*", "", text), lambda name: _variable(name, unset))
        text = expanded(text, lambda name: _variable(name, set()))
    found = documents.load(text, what, typed=False)
    if len(found) != 1 or not isinstance(found[0], Mapping):
        has = f"{len(found)} documents" if len(found) > 1 else "no mapping" if found else "nothing in it"
        raise refusal("bad_config", f"{what} has {has}.", "It needs one document, with apiVersion and kind.")
    return found[0], folder


def _variable(name: str, unset: set[str]) -> str:
    if name not in os.environ:
        unset.add(name)
    return os.environ.get(name, "")
