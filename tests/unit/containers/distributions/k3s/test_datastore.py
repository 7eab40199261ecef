"""Resetting a server's etcd. The script is the real one, and k3s is a few lines of shell."""

from __future__ import annotations

import subprocess
from unittest.mock import Mock

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.k3s import datastore
from ansible_collections.evenkeel.kube.plugins.module_utils._core.commands import Completed
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError

DONE = "Managed etcd cluster membership has been reset, restart without --cluster-reset flag now."


def reset(tmp_path, monkeypatch, said, status):
    """Returns the machine, on which etcd has written many lines after k3s's own."""
    (tmp_path / "k3s").write_text(f"#!/bin/sh\necho 'Shutdown request received: {said}' >&2; seq 50; exit {status}\n")
    (tmp_path / "k3s").chmod(0o755)

    def shell(script, _deadline, *arguments):
        for path in ("/bin", "/run/evenkeel", "/var/lib/rancher"):
            script = script.replace(f"{path}/", f"{tmp_path}/")
        done = subprocess.run(["sh", "-ec", script, "sh", *arguments], capture_output=True, check=True)
        return Completed(0, done.stdout, "")

    machine = Mock(shell=shell, inspect=lambda _deadline: {})
    monkeypatch.setattr(datastore, "joining", Mock())
    monkeypatch.setattr(datastore, "k3s_node", Mock())
    datastore.reset(Mock(machine=lambda _name: machine), Mock(), "K10ab::server:pass-word")
    return machine


@pytest.mark.parametrize("status", [0, 1])
def test_a_failed_reset_is_quoted_without_the_token_whatever_its_status(tmp_path, monkeypatch, status):
    with pytest.raises(KubeError, match=r"received: \.\.\. does not fit"):
        reset(tmp_path, monkeypatch, "pass-word does not fit", status)


def test_the_server_starts_after_a_reset_that_says_it_has_worked(tmp_path, monkeypatch):
    reset(tmp_path, monkeypatch, DONE, 0).start.assert_called_once()
