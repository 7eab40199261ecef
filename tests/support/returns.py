"""Compares a module's result with the fields that its RETURN documents."""

from __future__ import annotations

import re
from functools import cache

import yaml

from support.paths import ROOT

MODULES = ROOT / "plugins/modules"
# Ansible documents these for all modules.
COMMON = {"changed", "deprecations", "diff", "exception", "failed", "invocation", "msg", "unreachable", "warnings"}
# Their keys are the user's data, or the options of cluster.
FREE_FORM = {"check_variables.implied", "check_variables.options", "coredns_hosts.hosts", "coredns_hosts.node_hosts"}
TYPES = {"bool": (bool,), "dict": (dict,), "float": (float, int), "int": (int,), "list": (list,), "str": (str,)}
# How a description says that its fields are those of another return value, of this module or of another.
SAME_FIELDS = re.compile(r"(?:described under|same fields as) RV\((?:evenkeel\.kube\.(\w+)#module:)?([\w.]+)\)")


@cache
def documented(module):
    return yaml.safe_load(re.search(r'(?s)\nRETURN = r"""(.*?)"""', (MODULES / f"{module}.py").read_text())[1])


def fields_of(module, entry):
    """Return the fields of a documented dict, each as the module that describes it and that description."""
    fields = {name: (module, field) for name, field in entry.get("contains", {}).items()}
    if reference := SAME_FIELDS.search(str(entry["description"])):
        other, (first, *rest) = reference[1] or module, reference[2].split(".")
        target = documented(other)[first]
        for name in rest:
            target = target["contains"][name]
        fields.update(fields_of(other, target))
    return fields


def differences(module, result):
    """Return how a result departs from the module's RETURN: unknown fields, missing ones and wrong types."""
    own = {name: value for name, value in result.items() if name not in COMMON and not name.startswith("_ansible")}
    fields = {name: (module, entry) for name, entry in documented(module).items()}
    return sorted(set(_in_dict(own, fields, module)))


def _in_dict(value, fields, path):
    for name in value.keys() - fields.keys():
        yield f"{path}.{name} is not documented"
    for name, (module, entry) in fields.items():
        if name in value:
            yield from _in_value(value[name], entry["type"], module, entry, f"{path}.{name}")
        elif entry["returned"] == "always":
            yield f"{path}.{name} is missing"


def _in_value(value, kind, module, entry, path):
    if value is None or kind == "raw":
        return
    if type(value) not in TYPES[kind]:
        yield f"{path} is {type(value).__name__}, not {kind}"
    elif kind == "list":
        for element in value:
            yield from _in_value(element, entry["elements"], module, entry, f"{path}[]")
    elif kind == "dict" and path not in FREE_FORM:
        yield from _in_dict(value, fields_of(module, entry), path)
