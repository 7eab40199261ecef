"""Which variables are accepted, refused or left alone, and which distribution they imply."""

from __future__ import annotations

import re

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError
from ansible_collections.evenkeel.kube.plugins.plugin_utils._variables import checks, names, playbooks
from ansible_collections.evenkeel.kube.plugins.plugin_utils._variables.inventory import Host, Inventory
from support.paths import ROOT

K3S, MICROK8S, KIND = ({"evenkeel_distribution": name} for name in ("k3s", "microk8s", "kind"))
OURS = str(ROOT / "playbooks")


def inventory(hosts, extra, shared, play=None):
    """`hosts` gives each its groups and its own variables. `shared` are those of the group all."""

    def load(name):
        groups, own = hosts.get(name, ("", {}))
        return Host(name, {**shared, **own, **extra}, groups.split(), set(extra))

    return Inventory(list(hosts), play or list(hosts), load)


def up(extra=(), shared=(), hosts=(), playbook="up"):
    found = inventory(dict(hosts), dict(extra), dict(shared), ["localhost"])
    return (
        playbooks.for_either(playbook, found["localhost"], found)
        if playbook == "backup"
        else playbooks.for_containers(playbook, found["localhost"], found)
    )


def site(extra=(), shared=(), hosts=None, playbook="site", play=None):
    hosts = {"cp": ("control_planes", {}), "w": ("workers", {}), "db": ("", {})} if hosts is None else hosts
    found = inventory(hosts, dict(extra), dict(shared), play)
    return playbooks.for_fleet(playbook, found[next(iter(hosts), "localhost")], found)


@pytest.mark.parametrize("origin", ["extra", "shared"])
@pytest.mark.parametrize(
    ("run", "given", "said"),
    [
        (up, {"kind_worker": "2"}, "There is no variable kind_worker. Use kind_workers."),
        (up, {"kind_wrokers": 2}, "Use kind_workers."),
        (up, {"kind_controlplane": 3}, "Use kind_control_planes."),
        (up, {"evenkeel_clustr": "demo"}, "Use evenkeel_cluster."),
        (up, {"evenkel_cluster": "demo"}, "Use evenkeel_cluster."),
        (up, {**K3S, "evenkeel_workers": 1}, "Use k3s_workers."),
        (up, {**K3S, "k3s_agent": "1"}, "Use k3s_agents."),
        (
            up,
            {**K3S, "kind_workers": 1},
            "is for kind in containers, and this cluster is k3s in containers. Use k3s_workers.",
        ),
        (up, {**K3S, "kind_config": "a.yaml"}, "Use k3s_k3d_config."),
        (up, {**K3S, "k3s_airgap_dir": "a"}, "k3s_airgap_dir is for k3s on hosts"),
        (up, {**K3S, "evenkeel_proxy": "http://proxy"}, "Use k3s_env."),
        (up, {"evenkeel_delete_local_data": True}, "Use kind_delete_local_data."),
        (up, {"kind_workers": 1, "k3s_servers": 3}, "Use kind_control_planes, or set evenkeel_distribution to k3s."),
        (up, {"k3s_workers": 1, "k3s_agents": "2"}, "k3s_workers is 1 and k3s_agents is 2"),
        (up, MICROK8S, "either kind or k3s"),
        (site, {**K3S, "k3s_agents": 1}, "List the nodes in the inventory's group workers"),
        (site, {**K3S, "kind_workers": 1}, "List the nodes in the inventory's group workers"),
        (site, {**K3S, "k3s_delete_local_data": True}, "Use evenkeel_delete_local_data."),
        (site, {**K3S, "k3s_tls_san": "a"}, "cp, w, db: There is no variable k3s_tls_san. Use k3s_tls_sans."),
        (site, {**K3S, "k3s_runtime": "container"}, "Use evenkeel.kube.up"),
        (site, {**MICROK8S, "k3s_tls_sans": ["a"]}, "Use microk8s_tls_sans."),
        (site, {**KIND, "evenkeel_labels": {"a": "b"}}, "evenkeel_labels is for k3s on hosts and microk8s on hosts"),
        (site, {"evenkeel_distributon": "k3s"}, "Use evenkeel_distribution."),
        (site, {"evenkeel_distribution": "k8s"}, "one of k3s, microk8s and kind"),
        (site, {}, "No host has evenkeel_distribution"),
        (site, {"k3s_token": "a", "microk8s_hold": False}, "both k3s_token and microk8s_hold"),
    ],
)
def test_a_near_miss_is_refused_with_the_right_name(run, given, said, origin):
    with pytest.raises(KubeError, match=re.escape(said)):
        run(**{origin: given})


@pytest.mark.parametrize(
    ("run", "given", "said"),
    [
        (up, {"kind_cluster_name": "demo"}, "Use kind_name."),
        (up, {"evenkeel_kubeconfig": "kc.yaml"}, "Use kind_kubeconfig."),
        (up, {"kind_ignore_problems": "a"}, "Use evenkeel_ignore_problems."),
        (up, {"kind_nodes": "3"}, "Use kind_control_planes and kind_workers."),
        (up, {"kind_worker_count": "2"}, "Use kind_workers."),
        (up, {"kind_num_masters": "3"}, "Use kind_control_planes."),
        (up, {"kind_extra_mounts": "./a:/a"}, "Use kind_mounts."),
        (up, {"kind_extra_port_mappings": ["80:80"]}, "Use kind_ports."),
        (up, {"kind_k8s_version": "1.30"}, "Use kind_version."),
        (up, {"k3s_agent_count": "2", **K3S}, "Use k3s_agents."),
        (up, {"k3s_worker": "2"}, "Use k3s_workers for k3s, or kind_workers for kind."),
        (up, {"k3s_worker_nodes": "2"}, "Use k3s_workers for k3s"),
        (site, {"microk8s_kubernetes_version": "1.30", **MICROK8S}, "Use microk8s_channel."),
        (up, {"k3d_config": "a.yaml", **K3S}, "Use k3s_k3d_config."),
        (up, {**K3S, "kind_version": "1.31"}, "Use k3s_version."),
        (up, {**KIND, "k3s_config": {"disable": []}}, "k3s_config is for k3s"),
        (up, {"evenkeel_cluster_options": {}}, "is for molecule_create"),
        (site, {**K3S, "evenkeel_hosts": "w"}, "Use --limit."),
    ],
)
def test_what_may_have_another_use_in_an_inventory_is_refused_only_as_an_extra_variable(run, given, said):
    run(shared=given)
    with pytest.raises(KubeError, match=re.escape(said)):
        run(extra=given)


@pytest.mark.parametrize("origin", ["extra", "shared"])
@pytest.mark.parametrize(("run", "distribution"), [(up, {}), (up, KIND), (up, K3S), (site, K3S), (site, MICROK8S)])
def test_other_variables_are_left_alone(run, distribution, origin):
    result = {"changed": False}
    others = {
        "k3s_release_version": "v1",
        "k3s_server": {"disable": []},
        "k3s_agent": {},
        "k3s_become": True,
        "k3s_server_location": "/a",
        "k3s_node_ip": "192.0.2.1",
        "k3s_control_plane_ip": "192.0.2.1",
        "k3s_servers": ["a"],
        "kind_images": ["a"],
        "kind_of_day": "fine",
        "kind_nodes": ["a"],
        "kind_retry_count": 3,
        "kind_kubectl_version": "1.30",
        "k3s_extra_args": "--debug",
        "k8s_version": "1",
        "bind_config": "a",
        "kind_result": result,
        "k3s_configs": result,
        "evenkeel_snapshot_result": result,
        "workers": 4,
        "evenkeel_node_labels": {},
        "evenkeel_node_network": "a",
        "evenkeel_node_cluster": "a",
        "k3d_version": "5",
    }
    assert run(**{origin: {**others, **distribution}})["implied"] == {}


def test_a_similar_name_is_the_users_own_if_it_gives_ours_its_value():
    assert up(extra={"kind_worker_count": "2"}, shared={"kind_workers": 2})["implied"] == {}
    with pytest.raises(KubeError, match="Use kind_workers"):
        up(extra={"kind_worker_count": "2"}, shared={"kind_workers": 1})


@pytest.mark.parametrize(
    ("run", "name", "value", "refusing", "accepting"),
    [
        (up, "evenkeel_snapshot", f"{OURS}/backups/", "backup", "restore up"),
        (up, "evenkeel_dest", OURS, "diagnose", "backup up"),
        (up, "kind_kubeconfig", f"{OURS}/../kc.yaml", "up start", "stop destroy backup restore"),
        (up, "k3s_upgrade_snapshots", OURS, "up", "stop destroy"),
        (up, "kind_mounts", f"./a:/a,{OURS}:/b", "up", "stop destroy"),
        (up, "kind_mounts", [{"source": f"{OURS}/a", "target": "/a"}], "up", "stop destroy"),
        (up, "kind_config", {"nodes": [{"extraMounts": [{"hostPath": OURS}]}]}, "up", "destroy"),
        (up, "k3s_k3d_config", {"volumes": [{"volume": f"{OURS}/a:/a"}]}, "up", "destroy"),
        (site, "evenkeel_snapshot", f"{OURS}/", "backup upgrade", "restore site"),
        (site, "k3s_kubeconfig", f"{OURS}/kc.yaml", "site upgrade restore", "reset backup"),
        (site, "kubeconfig", f"{OURS}/kc.yaml", "site", "reset"),
    ],
)
def test_nothing_is_written_among_the_collections_playbooks(run, name, value, refusing, accepting):
    given = {name: value, **({**K3S, "user_kubectl": False} if run is site else {})}
    for playbook in accepting.split():
        run(shared=given, playbook=playbook)
    for playbook in refusing.split():
        with pytest.raises(KubeError, match=rf"\b{name} .* inventory_dir"):
            run(shared=given, playbook=playbook)


def test_paths_elsewhere_are_accepted():
    given = {"kind_kubeconfig": f"{OURS}-mine/kc.yaml", "kind_mounts": [f"data:{OURS}"], "kubeconfig": f"{OURS}/a"}
    assert up(given)["implied"] == {}


def test_an_inventory_may_hold_several_kinds_of_cluster():
    fleet = {"cp": ("control_planes", K3S)}
    hosts = {**fleet, "m": ("control_planes", MICROK8S), "builder": ("", KIND)}
    shared = {"k3s_config": {}, "k3s_timeout": 9, "microk8s_users": ["a"], "kind_workers": 1, "evenkeel_labels": {}}
    assert site(shared=shared, hosts=hosts)["has_fleet"]
    assert site(extra=shared, hosts=hosts)["has_fleet"]
    assert up(shared=shared, hosts=hosts)["implied"] == {}
    # The playbook up would read it, on localhost.
    assert site(shared={"kind_workers": 1}, hosts=fleet)["has_fleet"]
    assert up(shared={"k3s_config": {}}, hosts=fleet)["implied"] == {}
    assert up(extra={**K3S, "kind_workers": 1, "k3s_agents": 2})["implied"] == {}
    for extra, own in (({"kind_workers": 1}, {}), ({}, {"kind_workers": 1})):
        with pytest.raises(KubeError, match="kind_workers"):
            site(extra=extra, hosts={"cp": ("control_planes", {**K3S, **own}), "localhost": ("", {})})


def test_a_name_on_the_command_line_is_not_overruled_in_silence():
    up(shared={"evenkeel_cluster": "demo", "kind_name": "prod"})
    with pytest.raises(KubeError, match="evenkeel_cluster is demo, but kind_name is prod"):
        up(extra={"evenkeel_cluster": "demo"}, shared={"kind_name": "prod"}, playbook="destroy")
    with pytest.raises(KubeError, match="backup does not read kind_config"):
        up(extra={"kind_config": "kind.yaml"}, playbook="backup")


@pytest.mark.parametrize(
    ("extra", "shared", "implied"),
    [
        ({"k3s_k3d_config": "a.yaml"}, {}, "k3s"),
        ({}, {"k3s_agents": 1}, "k3s"),
        ({"k3s_version": "1.31"}, {"kind_version": "v0.31.0"}, "k3s"),
        ({}, {"k3s_version": "v1.31.4+k3s1", "k3s_state": "installed"}, None),
        ({"k3s_workers": 1, "kind_workers": 2}, {}, None),
    ],
)
def test_variables_imply_a_distribution_in_containers(extra, shared, implied):
    assert up(extra, shared)["implied"].get("localhost") == implied


def test_a_fleets_distribution_is_implied_for_all_its_nodes_unless_a_host_states_one():
    hosts = {"cp": ("control_planes", {"microk8s_channel": "1.33/stable"}), "w": ("workers", {}), "db": ("", {})}
    assert site(hosts=hosts)["implied"] == {"cp": "microk8s", "w": "microk8s"}
    theirs = {"s": ("k3s_cluster masters", {}), "a": ("k3s_cluster agent", {}), "celery": ("workers", {})}
    assert site(shared={"server_group": "masters"}, hosts=theirs)["implied"] == {"s": "k3s", "a": "k3s"}
    assert site(hosts={"s": ("server", {"api_endpoint": "a"})})["implied"] == {"s": "k3s"}
    assert site(hosts={**hosts, "other": ("", KIND)})["implied"] == {}
    with pytest.raises(KubeError, match="two names for one setting"):
        site(shared={"server_group": "a", "evenkeel_control_plane_group": "masters"}, hosts=theirs)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"hosts": {}}, "The inventory has no hosts"),
        ({"hosts": {"cp": ("server", K3S), "db": ("", {})}, "play": ["db"]}, "Check --limit"),
        ({"hosts": {"cp": ("server", K3S), "db": ("", {})}, "play": ["db"], "playbook": "backup"}, "Check --limit"),
        ({"playbook": "restore"}, "set evenkeel_hosts to localhost"),
        ({"shared": KIND, "playbook": "reboot"}, "these hosts have kind clusters"),
    ],
)
def test_a_playbook_with_nothing_to_act_on_fails(arguments, said):
    with pytest.raises(KubeError, match=said):
        site(**arguments)


def test_a_role_leaves_the_plays_variables_of_other_roles_alone():
    def faults(direct, shared):
        found = inventory({"a": ("", {})}, direct, shared)
        return checks.of_role(found["a"], names.K3S_IN_CONTAINERS, found)

    assert faults({}, {"kind_workers": 1, "evenkeel_labels": {}}) == []
    assert "Use k3s_workers" in faults({"kind_workers": 1}, {})[0]
    assert "Use k3s_workers" in faults({}, {"k3s_worker": 1})[0]


def test_the_table_agrees_with_what_the_roles_and_playbooks_read():
    def read(pattern, *globs):
        texts = [path.read_text() for glob in globs for path in ROOT.glob(glob)]
        return set(re.findall(rf"(?<![\w.]){pattern}_\w+", "\n".join(texts)))

    on_hosts = {name for name in names.known() if name.startswith("k3s_") and names.is_read(name, names.K3S_ON_HOSTS)}
    assert read("k3s", "roles/k3s/tasks/host.yml", "roles/k3s/tasks/main.yml") & set(names.known()) == on_hosts
    results = {"evenkeel_diagnosis", "evenkeel_kubeconfig", "evenkeel_snapshot_result"}
    assert read("evenkeel", "roles/**/*.yml", "playbooks/**/*.yml") - set(names.known()) == results
