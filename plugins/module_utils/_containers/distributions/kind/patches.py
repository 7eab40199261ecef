"""The patches of a kind config, applied to kubeadm's documents.

kind writes v1beta3 up to Kubernetes 1.35 and we write v1beta4 from 1.31, so a patch for v1beta3 is translated.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

from ...._core.errors import refusal
from ...._core.packages import require
from ...model.config import Section

Document = dict[str, Any]
# Its field, kind and apiVersion, and either merge or operations.
Patch = Mapping[str, Any]

MERGES = "kubeadmConfigPatches"
OPERATIONS = "kubeadmConfigPatchesJSON6902"
V1BETA3 = "kubeadm.k8s.io/v1beta3"
V1BETA4 = "kubeadm.k8s.io/v1beta4"
_ARGUMENTS = ("extraArgs", "kubeletExtraArgs")
# kind's documents always have these, so operations may count on them.
_SCAFFOLD = {
    "ClusterConfiguration": {"apiServer": {"extraArgs": {"runtime-config": ""}}, "scheduler": {"extraArgs": {}}},
    "InitConfiguration": {"nodeRegistration": {"kubeletExtraArgs": {"node-labels": ""}}},
    "JoinConfiguration": {"nodeRegistration": {"kubeletExtraArgs": {"node-labels": ""}}},
}
_OURS = {
    "controlPlaneEndpoint": "nodes reach the API through the balancer; add the name to certSANs instead",
    "certificatesDir": "certificates are copied and renewed where kubeadm keeps them",
    "etcd.external": "control planes run etcd themselves",
    "localAPIEndpoint": "nodes have fixed addresses, and the balancer expects port 6443",
    "controlPlane": "nodes have fixed addresses, and the balancer expects port 6443",
    "nodeRegistration.name": "a Node has the name of its container",
    "discovery.file": "each join has a token of its own",
    "discovery.bootstrapToken": "each join has a token of its own",
    "discovery.tlsBootstrapToken": "each join has a token of its own",
    "kind": "it says what the document is",
    "apiVersion": "it says what the document is",
}
_RELIED_ON = {
    "apiServer.certSANs": list,
    "networking.podSubnet": str,
    "etcd": dict,
    "etcd.local": dict,
    "nodeRegistration": dict,
    "skipPhases": list,
}
_MOST_CHARACTERS = 4 << 20


def listed(section: Section) -> list[Patch]:
    return [*section.get(MERGES, ()), *section.get(OPERATIONS, ())]


def matches(patch: Patch, document: Mapping[str, Any], section: Section) -> bool:
    if patch["kind"] != document["kind"]:
        return False
    if (patch["apiVersion"], document["apiVersion"]) != (V1BETA3, V1BETA4):
        return patch["apiVersion"] in ("", document["apiVersion"])
    # A file may say the same for each version, and an operation that is done twice adds twice.
    twins = (other for other in section.get(OPERATIONS, ()) if other["kind"] == patch["kind"])
    return "merge" in patch or all(other["apiVersion"] != V1BETA4 for other in twins)


def patched(document: Document, *sections: Section) -> Document:
    version = document["apiVersion"]
    for section in sections:
        for patch in listed(section):
            if not matches(patch, document, section):
                continue
            if "merge" in patch:
                changed = merged(document, patch["merge"])
            else:
                scaffolded = merged(_SCAFFOLD.get(document["kind"], {}), document)
                form = _in_form(scaffolded, patch["apiVersion"] or version, scaffold=True)
                changed = operated(form, patch["operations"], f"{patch['field']}, for {patch['kind']},")
            _check_ours(document, changed, patch)
            document = _in_form(changed, version, patch["field"])
    return document


def merged(target: Any, patch: Any, key: str = "") -> Any:
    """Applies a merge patch (RFC 7386), except that arguments merge by name and certSANs only grow."""
    if key in _ARGUMENTS and _are_arguments(patch):
        given = list(pairs(patch))
        kept = [pair for pair in pairs(target) if pair[0] not in dict(given)]
        return [{"name": name, "value": value} for name, value in (*kept, *given) if value is not None]
    if key == "certSANs" and isinstance(patch, list) and isinstance(target, list):
        return [*target, *(name for name in patch if name not in target)]
    if not isinstance(patch, Mapping):
        return deepcopy(patch)
    found = dict(target) if isinstance(target, Mapping) else {}
    for inner, value in patch.items():
        if value is None:
            found.pop(inner, None)
        else:
            found[inner] = merged(found.get(inner), value, inner)
    return found


def operated(document: Document, operations: Sequence[Any], field: str) -> Document:
    """Applies the operations of a JSON 6902 patch."""
    require("jsonpatch")
    import jsonpatch
    from jsonpointer import JsonPointerException

    for operation in operations:
        try:
            document = dict(jsonpatch.apply_patch(document, [deepcopy(operation)]))
        except (jsonpatch.JsonPatchException, JsonPointerException, TypeError, ValueError, LookupError):
            # Not the library's words, which quote the document.
            message = f"The config's {field} cannot be applied: `{operation['op']}` fails at {operation['path']}."
            raise refusal("bad_patch", message, "Correct the operation, or use a merge patch.") from None
        if len(str(document)) > _MOST_CHARACTERS:
            raise refusal("bad_patch", f"The config's {field} makes a document of over 4 MiB.", "Copy less.")
    return document


def at(document: Any, path: str) -> Any:
    """Returns the value at a dotted path, or None."""
    for key in path.split("."):
        document = document.get(key) if isinstance(document, Mapping) else None
    return document


def pairs(arguments: Any) -> Iterator[tuple[str, Any]]:
    """Yields the names and values of arguments, which v1beta3 writes as a mapping and v1beta4 as a list."""
    if isinstance(arguments, Mapping):
        yield from arguments.items()
    else:
        yield from ((entry["name"], entry.get("value")) for entry in arguments or ())


def as_arguments(version: str, given: Iterable[tuple[str, Any]]) -> object:
    """Returns names and values as that API version writes arguments."""
    return dict(given) if version == V1BETA3 else [{"name": name, "value": value} for name, value in given]


def _are_arguments(value: object) -> bool:
    named = isinstance(value, list) and all(isinstance(at(entry, "name"), str) for entry in value)
    return (named or isinstance(value, Mapping)) and not any(isinstance(v, (list, dict)) for _name, v in pairs(value))


def _in_form(document: Document, version: str, field: str = "", *, scaffold: bool = False) -> Document:
    """Returns the document with its arguments as that version writes them, and as text, which kubeadm requires."""
    found: Document = {}
    for key, value in document.items():
        if key not in _ARGUMENTS or value is None:
            found[key] = _in_form(value, version, field, scaffold=scaffold) if isinstance(value, dict) else value
            continue
        if not _are_arguments(value):
            message = f"The config's {field} gives {key} something other than names with one value each."
            raise refusal("bad_patch", message, "Write a mapping, or a list of name and value.")
        texts = [
            (name, str(item).lower() if isinstance(item, bool) else "" if item is None else str(item))
            for name, item in pairs(value)
            if scaffold or item or name not in ("runtime-config", "node-labels")
        ]
        found[key] = as_arguments(version, texts)
    return found


def _check_ours(before: Document, after: Document, patch: Patch) -> None:
    """Refuses a patch that changes a field which we set, or removes one which we need."""
    for path, reason in _OURS.items():
        if at(before, path) != at(after, path):
            message = f"The config's {patch['field']} cannot change {path} of {patch['kind']}: {reason}."
            raise refusal("unsupported_field", message, "Take that out of the patch.")
    for path, kind in _RELIED_ON.items():
        if (at(before, path), at(after, path)) != (None, None) and not isinstance(at(after, path), kind):
            message = f"The config's {patch['field']} takes away {path} of {patch['kind']}, or gives it the wrong type."
            raise refusal("bad_patch", message, "Correct the patch.")
