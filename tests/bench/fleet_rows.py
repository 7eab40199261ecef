"""The playbook site on an unchanged k3s fleet, against a play of one ping with the same hosts and settings."""

from __future__ import annotations

import json
import sys
import tempfile
from pathlib import Path

import timing
from samples import OURS, PEER, Row

_AGAINST = "a play of one ping"
SMALL = Row("site-5", "site on 5 unchanged hosts", _AGAINST, ratio=3)
LARGE = Row("site-50", "site on 50 unchanged hosts, 45 of them light workers", _AGAINST, ratio=3)
ROWS = (SMALL, LARGE)
_PLAYBOOKS = {OURS: "evenkeel.kube.site", PEER: timing.PLAYBOOKS / "fleet_ping.yml"}
# Both sides have Ansible's default of 5 forks, and become root.
_SETTINGS = {"ANSIBLE_PIPELINING": "1"}


def measure(session):
    sys.path.append(str(timing.HERE.parent))
    import fleet_light

    from support.live.fleet import hosts_for

    with tempfile.TemporaryDirectory() as folder, hosts_for("k3s", 5, Path(folder)) as fleet:
        fleet.servers, fleet.workers = fleet.hosts[:3], fleet.hosts[3:]
        fleet.kubeconfig = Path(folder, "kubeconfig")
        fleet.variables["k3s_kubeconfig"] = str(fleet.kubeconfig)
        fleet.play()
        if session.wants(SMALL):
            _compare(session, SMALL, fleet)
        if session.wants(LARGE):
            light = [f"light{number + 1}" for number in range(45)]
            fleet.add_hosts(*light)
            fleet_light.install(fleet, light)
            with fleet_light.registered(fleet, light):
                fleet.workers += light
                _compare(session, LARGE, fleet)


def _compare(session, row, fleet):
    # It also leaves every host's SSH connection open, for both sides.
    _check_unchanged(fleet)
    for _pair, side in session.turns():
        with session.attempt(row, side):
            taken = timing.playbook(_PLAYBOOKS[side], "-i", str(fleet.write_inventory()), env=_SETTINGS)
            session.record(row, side, *taken.so_far())


def _check_unchanged(fleet):
    """Hosts that have only just started may be awaited once."""
    played = fleet.play()
    if played.result["steps"]:
        played = fleet.play()
    cluster, count = played.result["cluster"], len(fleet.servers + fleet.workers)
    found = (played.changed, played.result["steps"], cluster["healthy"], [node["ready"] for node in cluster["nodes"]])
    assert found == (set(), [], True, [True] * count), json.dumps(played.result["problems"])
