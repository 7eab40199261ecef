"""Starts a module from the installed collection. The action plugin sends Python this text, and a call after it."""

from __future__ import annotations

import gc
import io
import json
import sys
from importlib import import_module
from types import ModuleType

_COLLECTION = "ansible_collections.evenkeel.kube"


def launch(collection: str, libraries: str, name: str, arguments: str, secrets: list[str]) -> None:
    """Runs the module `name`. `libraries` is Ansible's folder, which the task's environment may leave off the path."""
    # The empty entry is the playbook's folder, whose files must not stand in for packages.
    sys.path[:] = [*filter(None, sys.path), libraries]
    for package in ("ansible_collections", "ansible_collections.evenkeel", _COLLECTION):
        sys.modules[package] = ModuleType(package)
    sys.modules[_COLLECTION].__path__ = [collection]
    sys.stdin = io.TextIOWrapper(io.BytesIO(arguments.encode()))
    try:
        # Imports make many objects and no garbage.
        gc.disable()
        if secrets:
            import_module("ansible.module_utils.secrets").register_secrets(secrets)
        module = import_module(f"{_COLLECTION}.plugins.modules.{name}")
        gc.freeze()
        gc.enable()
        module.main()
    except Exception as error:
        from traceback import format_exc

        json.dump({"failed": True, "msg": str(error) or repr(error), "exception": format_exc()}, sys.stdout)
        raise SystemExit(1) from error
