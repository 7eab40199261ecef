"""Running the Molecule playbooks with a module that only records its arguments."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path

from support.modules import COLLECTIONS


def playbook(name, folder, variables, *options, **env):
    (folder / "inventory").mkdir(exist_ok=True)
    (folder / "play.json").write_text(json.dumps([{"import_playbook": f"evenkeel.kube.{name}", "vars": variables}]))
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(("ANSIBLE_", "MOLECULE_"))}
    molecule = {"MOLECULE_EPHEMERAL_DIRECTORY": str(folder), "MOLECULE_SCENARIO_NAME": "Add_a_second/_node"}
    return subprocess.run(
        [Path(sys.executable).with_name("ansible-playbook"), "--inventory=inventory", "play.json", *options],
        cwd=folder,
        env={**inherited, "ANSIBLE_COLLECTIONS_PATH": COLLECTIONS, "ANSIBLE_PIPELINING": "1", **molecule, **env},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
