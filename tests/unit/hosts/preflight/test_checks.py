"""Judging inventory hosts, and what their firewalls and probes are asked for."""

from __future__ import annotations

from dataclasses import replace
from ipaddress import ip_address, ip_network

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.system_facts import (
    FLOORS,
    FORWARDING,
    INOTIFY_INSTANCES,
    INOTIFY_WATCHES,
    Firewall,
    Listener,
    Module,
    Sysctl,
    SystemFacts,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.preflight.checks import problems
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.preflight.needs import Candidate, Needs, PortNeed
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.preflight.probes import plan_probes
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.preflight.setup import plan_setups
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Role

CP, WORKER = Role.CONTROL_PLANE, Role.WORKER
BOTH = (CP, WORKER)
NEEDS = Needs(
    ports=(
        PortNeed(6443, "tcp", (CP,), BOTH, public=True),
        PortNeed(2379, "tcp", (CP,), (CP,), last=2380),
        PortNeed(8472, "udp", BOTH, BOTH),
        PortNeed(30000, "tcp", BOTH, (), public=True, last=32767),
    ),
    ranges=("10.42.0.0/16",),
    units=("k3s", "snap.microk8s."),
)
NOW = 1_700_000_000.0
FIT_MODULES = dict.fromkeys(NEEDS.modules, Module(loaded=True, loadable=True, at_boot=True))
FIT_SYSCTLS = {name: Sysctl(floor, ours=floor) for name, floor in FLOORS.items()}


def host(number, role=CP, *, new=True, managed=True, address=None, **system):
    name, address = f"h{number}", address or f"10.0.0.{number}"
    fit = SystemFacts(
        hostname=name,
        machine_id=f"id{number}",
        addresses=(f"{address}/24",),
        clock=NOW,
        architecture="amd64",
        cgroup_controllers=("cpuset", "cpu", "memory", "pids"),
        memory_mib=4000,
        disk_mib={"/var/lib": 20000},
        modules=FIT_MODULES,
        sysctls=FIT_SYSCTLS,
    )
    return Candidate(name, name, role, address, replace(fit, **system), NOW - 1, NOW + 1, new, managed)


def verdicts(*hosts, **options):
    return sorted((found.code, found.node or "", found.severity) for found in problems(hosts, NEEDS, **options))


def test_fit_hosts_have_no_problem_and_need_nothing():
    hosts = [host(1), host(2), host(3), host(4, WORKER), host(5, None)]
    assert verdicts(*hosts) == []
    assert plan_setups(hosts, NEEDS) == {}


FAULTS = [
    ("host_platform", "error", {"architecture": "armv7l"}),
    ("no_systemd", "error", {"systemd": False}),
    ("cgroup_controllers", "error", {"cgroup_controllers": ("cpuset", "cpu", "pids")}),
    ("cgroup_controllers", "error", {"cgroup_controllers": ("cpu", "memory", "pids")}),
    ("module_missing", "error", {"modules": {"overlay": Module()}}),
    ("module_disabled", "error", {"modules": {"overlay": Module(loadable=True, disabled_by="cis.conf")}}),
    ("module_disabled", "warning", {"modules": {"overlay": Module(loadable=True, blacklisted_by="cis.conf")}}),
    ("sysctl_read_only", "error", {"sysctls": {FORWARDING: Sysctl(0, writable=False)}}),
    ("inotify_instances", "error", {"sysctls": {INOTIFY_INSTANCES: Sysctl(8, writable=False)}}),
    ("inotify_instances", "warning", {"sysctls": {INOTIFY_INSTANCES: Sysctl(128, writable=False)}}),
    ("inotify_watches", "warning", {"sysctls": {INOTIFY_WATCHES: Sysctl(8192, writable=False)}}),
    ("sysctl_overridden", "warning", {"sysctls": {FORWARDING: Sysctl(1, theirs=0, later_file="zzz.conf")}}),
    ("memory", "error", {"memory_mib": 300}),
    ("memory", "warning", {"memory_mib": 900}),
    ("disk", "error", {"disk_mib": {"/var/lib": 100}}),
    ("disk", "warning", {"disk_mib": {"/var/lib": 2000}}),
    ("address_not_on_host", "error", {"addresses": ("10.9.9.9/24",)}),
    ("address_in_range", "error", {"address": "10.42.0.7"}),
    ("firewall_unreadable", "warning", {"firewall": Firewall("firewalld", error="no D-Bus")}),
]


@pytest.mark.parametrize(("code", "severity", "fault"), FAULTS)
def test_a_fault_stops_a_new_host_but_never_the_healing_of_a_member(code, severity, fault):
    assert verdicts(host(1, **fault)) == [(code, "h1", severity)]
    assert verdicts(host(1, new=False, **fault)) == [(code, "h1", "warning")]


def test_all_problems_come_at_once_and_clones_are_blamed_on_the_newcomer():
    clone = host(2, address="10.0.0.1", hostname="h1", machine_id="id1", memory_mib=100)
    assert verdicts(host(1, new=False), clone, host(3, WORKER, clock=NOW + 600)) == [
        ("clock_skew", "h3", "error"),
        ("duplicate_address", "h2", "error"),
        ("duplicate_hostname", "h2", "error"),
        ("duplicate_machine_id", "h2", "error"),
        ("even_control_planes", "", "warning"),
        ("memory", "h2", "error"),
    ]


def test_hosts_that_only_run_an_engine_owe_each_other_nothing():
    ipv6_for = host(2, None, hostname="h1", machine_id="id1", clock=NOW + 600, firewall=Firewall("ufw"), addresses=())
    hosts = [host(1, None), ipv6_for]
    assert (verdicts(*hosts), plan_setups(hosts, NEEDS), plan_probes(hosts, NEEDS).connect) == ([], {}, {})


def test_a_control_plane_that_does_not_answer_still_counts():
    assert verdicts(host(1), host(2), control_planes=3) == []
    assert verdicts(host(1), control_planes=2) == [("even_control_planes", "", "warning")]


def test_skew_is_measured_against_the_members_and_a_slow_answer_is_none():
    late = replace(host(2, WORKER, clock=NOW + 80), answered_at=NOW + 90)
    assert verdicts(host(1), late) == []
    assert verdicts(host(1), host(2, WORKER, clock=NOW - 20)) == [("clock_skew", "h2", "warning")]
    member = host(1, new=False, clock=NOW + 600)
    assert [node for _code, node, _severity in verdicts(member, host(2), host(3))] == ["h2", "h3"]


def test_a_taken_port_is_judged_by_its_worst_holder():
    def clashes(*listeners, **options):
        return [severity for _code, _node, severity in verdicts(host(1, listeners=listeners, **options))]

    elsewhere = Listener(6443, "tcp", "192.0.2.9", "haproxy", "haproxy.service")
    here = Listener(6443, "tcp", "10.0.0.1", "nginx", "nginx.service")
    ours, tunnel = Listener(6443, "tcp", "", "k3s-server", "k3s.service"), Listener(8472, "udp")
    assert clashes(elsewhere) == clashes(tunnel) == ["warning"]
    assert clashes(here) == clashes(here, elsewhere) == clashes(elsewhere, here) == ["error"]
    assert clashes(ours, tunnel) == clashes(here, new=False) == clashes(replace(here, port=30080)) == []


def test_a_firewall_opens_each_port_only_where_and_to_whom_it_is_needed():
    ufw = Firewall("ufw")
    hosts = [host(1, firewall=ufw), host(2, WORKER, firewall=ufw), host(3, WORKER, address="10.1.0.3")]
    found = plan_setups(hosts, NEEDS)
    everywhere = (
        "open 8472/udp to 10.0.0.0/24, 10.1.0.3/32 in ufw",
        "open 30000-32767/tcp to anyone in ufw",
        "trust 10.42.0.0/16 in ufw",
        "forward from 10.42.0.0/16 in ufw",
        "forward to 10.42.0.0/16 in ufw",
    )
    assert {name: setup.changes for name, setup in found.items()} == {
        "h1": ("open 6443/tcp to anyone in ufw", "open 2379-2380/tcp to 10.0.0.0/24 in ufw", *everywhere),
        "h2": everywhere,
    }
    limited = [host(1, new=False, managed=False, firewall=ufw), host(2, WORKER)]
    assert (plan_setups(limited, NEEDS), verdicts(*limited)) == ({}, [("firewall_closed", "h1", "warning")])


@given(st.sets(st.integers(1, 40), min_size=1), st.sets(st.integers(1, 40)))
def test_public_addresses_are_let_in_exactly_and_only_once(first, later):
    rules = ()
    for numbers in (first, first | later):
        # Nothing is sent there. A documentation range would not count as public.
        addresses = [f"8.0.0.{number}" for number in sorted(numbers)]

        def lacking(rules, addresses=addresses):
            hosts = [host(i, address=text, firewall=Firewall("ufw", rules)) for i, text in enumerate(addresses)]
            return next((setup.rules for setup in plan_setups(hosts, NEEDS).values()), ())

        rules += lacking(rules)
        allowed = [address for rule in rules if rule.port == 8472 for address in ip_network(rule.network)]
        assert sorted(allowed) == [ip_address(text) for text in addresses]
        assert lacking(rules) == ()


def test_probes_go_both_ways_and_only_a_new_host_is_made_to_listen():
    member = host(1, new=False, listeners=(Listener(6443), Listener(2379), Listener(8472, "udp")))
    stray = host(3, WORKER, addresses=("10.9.9.9/24",))
    found = plan_probes([member, host(2, WORKER), stray], NEEDS)
    tried = {(one["from"], one["to"], one["port"], one["node"]) for each in found.connect.values() for one in each}
    assert tried == {("h2", "h1", 6443, "h2"), ("h1", "h2", 8472, "h2")}
    assert found.listen == {"h2": [{"address": "10.0.0.2", "port": 8472, "protocol": "udp"}]}
    assert list(plan_probes([member, host(2, WORKER)], NEEDS, skip=["h2"]).connect) == ["h2"]
    assert plan_probes([member, host(2, WORKER, new=False)], NEEDS).connect == {}


def test_probes_grow_with_the_fleet_and_not_with_its_square():
    hosts = [host(number, CP if number <= 3 else WORKER) for number in range(1, 204)]
    connect = plan_probes(hosts, NEEDS).connect
    assert max(len({one["to"] for one in connect[worker.host]}) for worker in hosts[3:]) <= 12
    assert all({"h1", "h2", "h3"} <= {one["to"] for one in connect[worker.host]} for worker in hosts[3:])
