"""The virtual address, with Debian's keepalived and behind ufw. The tests run in order, on one growing cluster."""

from __future__ import annotations

import json
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise

import pytest

from support.live.clusters import attempt, eventually, repeating, run
from support.live.fleet import hosts_for

pytestmark = pytest.mark.extended
VARIABLE, UNIT = "evenkeel_virtual_address", "evenkeel-keepalived"


@pytest.fixture(scope="module", params=["k3s", "microk8s"])
def fleet(request, tmp_path_factory):
    with hosts_for(request.param, 3, tmp_path_factory.mktemp("fleet")) as fleet:
        fleet.offer_keepalived()
        for host in fleet.hosts:
            fleet.shell(host, "ufw allow 22/tcp; ufw --force enable; systemctl enable ufw")
        fleet.servers, fleet.virtual = fleet.hosts[:1], fleet.free_address()
        fleet.play()
        fleet.seed()
        yield fleet


def servers_by_context(fleet):
    config = json.loads(fleet.kubectl("config", "view", "--output=json"))
    servers = {entry["name"]: entry["cluster"]["server"] for entry in config["clusters"]}
    return {entry["name"]: servers[entry["context"]["cluster"]] for entry in config["contexts"]}


def peers_of(fleet, host):
    config = fleet.shell(host, "cat /etc/keepalived/evenkeel.conf")
    return config.partition("unicast_peer {")[2].partition("}")[0].split()


@contextmanager
def longest_gap(fleet):
    """Writes through the kubeconfig. Yields a function that gives the most seconds between two acknowledged writes."""
    written = {}

    def write():
        name = f"write-{uuid.uuid4().hex}"
        command = ("kubectl", f"--kubeconfig={fleet.kubeconfig}", "--request-timeout=1s", "create", "--filename=-")
        body = json.dumps({"metadata": {"name": name}})
        if attempt(*command, "--raw=/api/v1/namespaces/default/configmaps", stdin=body).returncode == 0:
            written[f"configmap/{name}"] = time.monotonic()

    with repeating(write, 0.2):
        eventually(lambda: written)
        yield lambda: max(later - earlier for earlier, later in pairwise(written.values()))
        ended = time.monotonic()
        eventually(lambda: sum(moment > ended for moment in list(written.values())) > 5)
    assert set(written) <= set(fleet.kubectl("get", "configmaps", "--output=name").split())


def test_it_is_added_to_a_running_cluster_unless_it_is_taken(fleet):
    taken = fleet.play("site", "--check", fails=True, **{VARIABLE: fleet.address(fleet.hosts[2])})
    assert "is in use, by the machine with the MAC address" in taken.output

    fleet.variables[VARIABLE] = fleet.virtual
    planned = fleet.play("site", "--check", "--diff")
    assert f"+configure keepalived {fleet.servers[0]} ({fleet.virtual})" in planned.output
    assert fleet.shell(fleet.servers[0], "command -v keepalived || true") == ""
    added = fleet.play()
    assert servers_by_context(fleet) == {fleet.name: f"https://{fleet.virtual}:{fleet.api_port}"}
    starts = fleet.starts()
    fleet.check(added)
    assert (fleet.play().changed, fleet.starts()) == (set(), starts)
    log = fleet.shell(fleet.servers[0], f"journalctl --unit {UNIT} --output cat")
    assert (log.count("Entering MASTER STATE"), "WARNING" in log) == (1, False), log


def test_it_stays_where_it_is_while_control_planes_join(fleet):
    fleet.servers = list(fleet.hosts)
    fleet.check(fleet.play())
    assert fleet.holders(fleet.virtual, fleet.servers) == fleet.servers[:1]
    for host in fleet.servers:
        assert peers_of(fleet, host) == [fleet.address(other) for other in fleet.servers if other != host]

    before = {host: fleet.modules_run(host) for host in fleet.servers}
    assert fleet.play().changed == set()
    assert {fleet.modules_run(host) - count for host, count in before.items()} <= {1, 2, 3}


def test_a_client_writes_again_within_ten_seconds_of_the_holders_power_cut(fleet):
    (holder,) = fleet.holders(fleet.virtual, fleet.servers)
    with longest_gap(fleet) as gap:
        fleet.power("off", holder)
    print(f"The longest gap was {gap():.1f} s")
    others = fleet.holders(fleet.virtual, [host for host in fleet.servers if host != holder])
    fleet.power("on", holder)
    fleet.check(fleet.play())
    assert (len(others), fleet.holders(fleet.virtual, fleet.servers)) == (1, others)
    assert gap() < 10


def test_a_client_that_last_heard_the_loser_of_a_takeover_is_soon_corrected(fleet):
    """Both survivors take the address in the same instant, and either may be the last to announce it."""

    def neighbour():
        return json.loads(run("ip", "-json", "neigh", "show", "to", fleet.virtual))[0]

    (holder,) = fleet.holders(fleet.virtual, fleet.servers)
    fleet.kubectl("get", "--raw=/readyz")
    former, end = neighbour(), time.monotonic() + 15
    with ThreadPoolExecutor() as background:
        background.submit(fleet.shell, holder, f"systemctl restart {UNIT}")
        while neighbour()["lladdr"] == former["lladdr"]:
            assert time.monotonic() < end
        # Past the announcements of that instant.
        time.sleep(0.2)
        run(
            "ip",
            "neigh",
            "replace",
            fleet.virtual,
            "lladdr",
            former["lladdr"],
            "dev",
            former["dev"],
            "nud",
            "reachable",
        )
        eventually(lambda: neighbour()["lladdr"] != former["lladdr"], 2)
    fleet.check(fleet.play())


def test_a_reboot_moves_it_first(fleet):
    (holder,) = fleet.holders(fleet.virtual, fleet.servers)
    with longest_gap(fleet) as gap:
        fleet.play("reboot", f"--limit={holder}")
    print(f"The longest gap was {gap():.1f} s")
    log = fleet.shell(holder, "journalctl --boot=-1 --output cat")
    assert log.rindex("Entering MASTER") < log.rindex(f"Started {UNIT}") < log.index("Stopped target multi-user")
    assert gap() < 10


def test_blocked_vrrp_is_named_and_a_stopped_keepalived_is_started(fleet):
    deaf = next(host for host in fleet.servers if host not in fleet.holders(fleet.virtual, fleet.servers))
    rule = "INPUT -p 112 -j DROP; iptables {} OUTPUT -p 112 -j DROP"
    fleet.shell(deaf, f"systemctl stop {UNIT}; iptables -I {rule.format('-I')}")
    blocked = fleet.play(fails=True, **{f"{fleet.distribution}_timeout": 30})
    assert (blocked.nodes("configure_keepalived"), "IP protocol 112" in blocked.output) == ([deaf], True)
    fleet.shell(deaf, f"iptables -D {rule.format('-D')}")
    assert fleet.play().changed == set()


def test_it_follows_a_removal_and_goes_with_an_empty_variable(fleet):
    (holder,) = fleet.holders(fleet.virtual, fleet.servers)
    removed = fleet.play("remove_node", evenkeel_remove=holder)
    fleet.servers.remove(holder)
    first, second = fleet.servers
    assert (len(fleet.holders(fleet.virtual, fleet.hosts)), peers_of(fleet, first)) == (1, [fleet.address(second)])
    assert fleet.shell(holder, "ls /etc/keepalived/evenkeel.conf || true") == ""
    fleet.check(removed)

    fleet.servers.append(holder)
    fleet.variables[VARIABLE] = ""
    fleet.play()
    own = {f"{fleet.name}@{host}": f"https://{fleet.address(host)}:{fleet.api_port}" for host in fleet.servers}
    contexts = servers_by_context(fleet)
    assert (fleet.holders(fleet.virtual, fleet.hosts), contexts.pop(fleet.name) in own.values()) == ([], True)
    assert contexts == own
    assert {fleet.kubectl(f"--context={name}", "get", "--raw=/readyz") for name in own} == {"ok"}
    assert fleet.play().changed == set()
