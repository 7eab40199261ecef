"""What the commands import. A host compiles all of it in every task."""

from __future__ import annotations

import os
import subprocess
import sys

from support.modules import COLLECTIONS
from support.paths import ROOT

PACKAGE = "ansible_collections.evenkeel.kube.plugins.module_utils"
COMMANDS = {path.stem for path in (ROOT / "plugins/module_utils/_commands").glob("[a-z]*.py")}


def imported(*names):
    script = f"import sys, {', '.join(f'{PACKAGE}.{name}' for name in names)}\nprint(*sys.modules)"
    env = {**os.environ, "PYTHONPATH": COLLECTIONS}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True, text=True, env=env)
    return {name.removeprefix(f"{PACKAGE}.") for name in done.stdout.split()}


def test_each_command_is_a_module():
    assert {path.stem for path in (ROOT / "plugins/modules").glob("*.py")} >= COMMANDS


def test_host_code_is_loaded_only_for_hosts():
    names = ("cluster", "cluster_info", "coredns_hosts", "diagnostics", "etcd_member", "image", "node", "snapshot")
    loaded = imported(*(f"_commands.{name}" for name in names))
    assert ("_containers" in loaded, "_hosts" in loaded) == (True, False)


def test_diagnosing_a_host_loads_no_code_for_containers():
    loaded = imported("_commands.fleet_diagnosis", "_hosts.agent.evidence")
    assert ("_containers" in loaded, "_hosts" in loaded) == (False, True)
