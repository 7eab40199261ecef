"""Ansible's private names appear in one file."""

from __future__ import annotations

import ast
import inspect
import re
from pathlib import Path

import pytest
from ansible.module_utils.basic import AnsibleModule
from ansible.plugins import AnsiblePlugin
from ansible.plugins.action import ActionBase
from ansible.plugins.connection import ConnectionBase
from ansible.plugins.inventory import BaseInventoryPlugin, Constructable

from ansible_collections.evenkeel.kube.plugins.plugin_utils import _ansible_internals

HOME = Path(_ansible_internals.__file__)
PLUGINS = HOME.parents[1]
BASES = (AnsibleModule, AnsiblePlugin, ActionBase, ConnectionBase, BaseInventoryPlugin, Constructable)
ANSIBLES = {
    name for base in BASES for name in re.findall(r"(?:self\.|def |\n    )(_[a-z]\w*)", inspect.getsource(base))
}


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


def private_imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            for alias in node.names:
                parts = f"{getattr(node, 'module', None) or ''}.{alias.name}".strip(".").split(".")
                yield from filter(is_private, parts if parts[0] == "ansible" else ())


def private_attributes(tree):
    """Yields the private attributes that the file does not define itself, and those of Ansible's that it overrides."""
    nodes = list(ast.walk(tree))
    own = set()
    for definition in (node for node in nodes if isinstance(node, ast.ClassDef)):
        inner = list(ast.walk(definition))
        stored = [node for node in inner if isinstance(getattr(node, "ctx", None), ast.Store)]
        names = {node.name for node in inner if isinstance(node, ast.FunctionDef)}
        names |= {getattr(node, "attr", None) or getattr(node, "id", None) for node in stored}
        own |= names - ANSIBLES if definition.bases else names
        yield from names & ANSIBLES if definition.bases else ()
    for node in nodes:
        if isinstance(node, ast.Attribute) and is_private(node.attr):
            if node.attr not in own or ast.unparse(node.value) not in ("self", "cls"):
                yield node.attr
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "setattr", "hasattr"):
            yield from filter(is_private, [ast.unparse(node.args[1]).strip("'")])


def test_no_other_file_uses_one():
    found = {}
    for path in sorted(set(PLUGINS.rglob("*.py")) - {HOME}):
        name, text = str(path.relative_to(PLUGINS)), path.read_text()
        # The rest of module_utils neither imports Ansible nor is given its objects.
        if name.startswith("module_utils/") and not re.search(r"(from|import) ansible\b", text):
            continue
        tree = ast.parse(text)
        found[name] = {*private_imports(tree), *private_attributes(tree)}
    assert "action/cluster.py" in found
    assert {name: names for name, names in found.items() if names} == {}


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("from ansible._internal import x", "_internal"),
        ("import ansible.module_utils._internal.x", "_internal"),
        ("from ansible.executor.module_common import _BuiltModule", "_BuiltModule"),
        ("module_common._BuiltModule()", "_BuiltModule"),
        ("getattr(module, '_new_secrets', None)", "_new_secrets"),
        ("class A(B):\n def run(self): self._task", "_task"),
        ("class A(B):\n _requires_connection = False", "_requires_connection"),
        ("class A(B):\n def _connect(self): pass", "_connect"),
        ("class A:\n def f(self, action): self._connection = action._connection", "_connection"),
    ],
)
def test_the_check_sees(source, name):
    tree = ast.parse(source)
    assert {*private_imports(tree), *private_attributes(tree)} == {name}
