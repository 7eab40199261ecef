"""Running the real ansible-playbook in a folder, with no settings of the developer's."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from support.modules import COLLECTIONS


@dataclass
class Played:
    status: int
    output: str

    @property
    def failures(self):
        """The line that each failed host printed."""
        return dict(re.findall(r"(?m)^fatal: \[([^]]+)\]: (.*)", self.output))

    @property
    def error(self):
        """The reason that was printed before the first such line."""
        return self.output.partition("[ERROR]: ")[2].partition("\nfatal: ")[0]


def play(folder, playbook, *options, inventory=None, **env):
    """`playbook` is the name of one of the collection's, or plays of a user's own, which go into `folder`/plays."""
    if isinstance(playbook, str):
        playbook = f"evenkeel.kube.{playbook}"
    else:
        (folder / "plays").mkdir(exist_ok=True)
        (folder / "plays/own.json").write_text(json.dumps(playbook))
        playbook = "plays/own.json"
    if inventory is not None:
        (folder / "hosts.json").write_text(json.dumps(inventory))
        options = ("--inventory=hosts.json", *options)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("ANSIBLE_")}
    done = subprocess.run(
        [Path(sys.executable).with_name("ansible-playbook"), playbook, *options],
        cwd=folder,
        env={**inherited, "ANSIBLE_COLLECTIONS_PATH": COLLECTIONS, "ANSIBLE_PIPELINING": "1", **env},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
        check=False,
    )
    return Played(done.returncode, done.stdout)


def silent_hosts(folder):
    """Variables that give hosts an ssh which notes its call in `folder`/called, and fails."""
    ssh = folder / "ssh"
    ssh.write_text(f'#!/bin/sh\necho "$@" >>"{folder}/called"\nexit 255\n')
    ssh.chmod(0o700)
    return {"ansible_ssh_executable": str(ssh)}
