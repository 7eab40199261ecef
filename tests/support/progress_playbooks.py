"""Running a playbook while its output is read line by line."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from support.modules import COLLECTIONS


@contextmanager
def playing(folder, play, **env):
    """`far` is reached by the ssh connection, through a program that runs the command here."""
    ssh = folder / "ssh"
    ssh.write_text('#!/bin/sh\nfor last; do :; done\nexec sh -c "$last"\n')
    ssh.chmod(0o700)
    hosts = {"near": {"ansible_connection": "local"}, "far": {"ansible_ssh_executable": str(ssh)}}
    shared = {"ansible_python_interpreter": sys.executable, "ansible_ssh_transfer_method": "piped"}
    shared.update(ansible_async_dir=str(folder / ".ansible/async"), ansible_remote_tmp=str(folder / ".ansible/tmp"))
    (folder / "hosts.json").write_text(json.dumps({"all": {"hosts": hosts, "vars": shared}}))
    (folder / "play.json").write_text(json.dumps([{"hosts": "near", "gather_facts": False, **play}]))
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("ANSIBLE_")}
    env = {"ANSIBLE_COLLECTIONS_PATH": COLLECTIONS, "ANSIBLE_PIPELINING": "1", "ANSIBLE_NOCOLOR": "1", **env}
    with subprocess.Popen(
        [Path(sys.executable).with_name("ansible-playbook"), "--inventory=hosts.json", "play.json"],
        cwd=folder,
        env={**inherited, **env},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.terminate()
