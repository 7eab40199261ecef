"""The task Plan for made-up k3s hosts: from their answers on disk to their steps or reports on disk."""

from __future__ import annotations

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from samples import OURS, Row

SMALL, LARGE = 100, 1000
# In proportion, with a fifth to spare for noise.
_GROWTH = 1.2 * LARGE / SMALL
_YEAR = 365 * 24 * 3600


def _rows(kind):
    small = Row(f"plan-{kind}-{SMALL}", f"Plan for {SMALL} {kind} hosts", seconds=1)
    work, against = f"Plan for {LARGE:,} {kind} hosts", f"the plan for {SMALL}"
    return {SMALL: small, LARGE: Row(f"plan-{kind}-{LARGE}", work, against, _GROWTH, 1, small.name)}


_CASES = [(row, kind, count) for kind in ("new", "unchanged") for count, row in _rows(kind).items()]
ROWS = tuple(row for row, _kind, _count in _CASES)


def measure(session):
    sys.path.append(str(Path(__file__).resolve().parents[1]))
    for pair in range(session.pairs):
        for row, kind, count in _CASES[:: -1 if pair % 2 else 1]:
            if session.wants(row):
                with session.attempt(row, OURS), tempfile.TemporaryDirectory() as folder:
                    seconds, steps = plan(count, folder, new=kind == "new")
                    session.record(row, OURS, seconds, steps=steps)


def plan(count, folder, *, new):
    """Seconds, and the number of steps."""
    from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet import dispatch, report, rounds, run_directory
    from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet.host_variables import store_variables
    from support import inventories

    names = " ".join(["s1", "s2", "s3", *(f"w{number + 1}" for number in range(count - 3))])
    # The default pod range has room for 256 nodes.
    config = {"cluster-cidr": "10.64.0.0/11"}
    hosts = inventories.Inventory(**{"new" if new else "members": names}, config=config).fleet().hosts
    for host in hosts:
        host_variables = inventories.variables_of(
            {"role": host.role.value}, kubeconfig=f"{folder}/kubeconfig", config=config
        )
        store_variables(host.host, host_variables)
    roles = {host.host: host.role for host in hosts}
    run = run_directory.RunDirectory(rounds.begin("k3s", names.split(), roles, str, lambda _clusters: None)["run"])
    for host in hosts:
        status = dispatch.HostStatus(_at_full_size(host), "", asked_at=host.asked_at, answered_at=host.answered_at)
        dispatch.Dispatch(run, "demo").keep_status(host.host, status)

    began = time.perf_counter()
    waves = rounds.advance(run, check_mode=False)["waves"]
    seconds = time.perf_counter() - began

    actions = [step["action"] for wave in waves for own in wave["steps"].values() for step in own]
    if new:
        assert actions.count("join") == count - 1, set(actions)
    else:
        result = report.read_report(run, "s1")
        assert (actions, result["cluster"]["healthy"], len(result["cluster"]["nodes"])) == ([], True, count), result
    return seconds, len(actions)


def _at_full_size(host):
    """With about as many sysctls, sockets and certificates as a real host shows."""
    from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.system_facts import (
        FLOORS,
        Listener,
        Sysctl,
    )
    from ansible_collections.evenkeel.kube.plugins.module_utils._model.certificates import Certificate

    facts, found = host.facts, host.installation
    ports = (22, 6444, 10010, 10248, 10249, 10250, 10256) if found else (22,)
    system = replace(
        facts.system,
        systemd=True,
        sysctls={name: Sysctl(floor, True, floor) if found else Sysctl(0, True) for name, floor in FLOORS.items()},
        listeners=tuple(Listener(port, "tcp") for port in ports),
    )
    if found:
        names = (f"certificate-{number}" for number in range(19 if host.is_control_plane else 6))
        found = replace(found, certificates=tuple(Certificate(name, 0, system.clock + _YEAR) for name in names))
    return replace(facts, system=system, installation=found)
