"""Runs on one fleet take turns, through the real ansible-playbook. Its ssh is a script that hangs, or fails."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from support.modules import COLLECTIONS

SSH = '#!/bin/sh\ntouch "$MARK"\nwhile [ -e "$MARK.hangs" ]; do sleep 0.1; done\nexit 255\n'


def test_a_run_waits_for_a_living_one_but_not_for_a_killed_one_or_in_check_mode(tmp_path):
    (tmp_path / "ssh").write_text(SSH)
    (tmp_path / "ssh").chmod(0o755)
    variables = {"evenkeel_distribution": "k3s", "ansible_ssh_executable": str(tmp_path / "ssh")}
    (tmp_path / "hosts.json").write_text(json.dumps({"control_planes": {"hosts": {"s1.invalid": variables}}}))

    def start(name, *options):
        command = [Path(sys.executable).with_name("ansible-playbook"), "-i", tmp_path / "hosts.json", *options]
        env = {"ANSIBLE_COLLECTIONS_PATH": COLLECTIONS, "TMPDIR": str(tmp_path), "MARK": str(tmp_path / name)}
        with (tmp_path / f"{name}.log").open("w") as log:
            return subprocess.Popen(
                [*command, "evenkeel.kube.site"],
                env={**os.environ, **env},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def said(name):
        return (tmp_path / f"{name}.log").read_text()

    def until(check, process):
        while not check():
            assert process.poll() is None
            time.sleep(0.1)

    (tmp_path / "first.hangs").touch()
    runs = [first := start("first")]
    try:
        until((tmp_path / "first").exists, first)
        runs += [start("patient"), start("hasty", "-e", "k3s_timeout=1"), start("looking", "--check")]
        patient, hasty, looking = runs[1:]
        until(lambda: "Waiting for the cluster evenkeel" in said("patient"), patient)
        assert hasty.wait()
        assert "Timed out waiting for the cluster evenkeel" in said("hasty")
        assert f"(process {first.pid})" in said("patient")
        looking.wait()
        assert [name for name in ("patient", "hasty", "looking") if (tmp_path / name).exists()] == ["looking"]

        first.kill()
        first.wait()
        patient.wait()
        assert (tmp_path / "patient").exists()
        assert not list(tmp_path.glob("evenkeel-*.lock"))
    finally:
        (tmp_path / "first.hangs").unlink()
        for run in runs:
            run.kill()
            run.wait()
