"""What the playbooks say of a cluster at their end."""

from __future__ import annotations

from ansible_collections.evenkeel.kube.plugins.module_utils._model.results import empty_cluster
from ansible_collections.evenkeel.kube.plugins.plugin_utils._output import status, summary


def node(name, role="worker", **changes):
    return {
        "name": name,
        "role": role,
        "state": "started",
        "ready": True,
        "version": "v1.34.3",
        "address": "10.0.0.2",
        **changes,
    }


def cluster(**changes):
    nodes = [node("cp", "control_plane"), node("w1"), node("w2")]
    running = {"state": "started", "healthy": True, "api_url": "https://127.0.0.1:6443", "nodes": nodes, "problems": []}
    return {**empty_cluster("demo", "kind"), **running, **changes}


def test_a_running_cluster_ends_with_a_line_to_paste():
    ready = cluster(kubeconfig="/my home/demo.yaml", ports=["127.0.0.1:80:80/tcp"], registry={"host": "localhost:5001"})
    assert list(summary.of_run({"cluster": ready, "steps": []})) == [
        "The cluster demo is ready: kind v1.34.3, 1 control plane and 2 workers.",
        "API: https://127.0.0.1:6443",
        "Ports: 127.0.0.1:80:80/tcp",
        "Registry: localhost:5001",
        "",
        "export KUBECONFIG='/my home/demo.yaml'",
    ]


def test_only_a_healthy_cluster_is_called_ready():
    first, *_rest = summary.of_run({"cluster": cluster(healthy=False), "steps": []})
    assert first.startswith("The cluster demo has been started, but is not ready")


def test_a_check_describes_the_cluster_only_if_it_would_stay_as_it_is():
    step = {"action": "stop", "node": "cp", "seconds": 0}
    assert list(summary.of_check({"cluster": cluster(), "steps": [step]}))[1:] == [" - Stop cp"]
    nothing, ready, *_rest = summary.of_check({"cluster": cluster(), "steps": []})
    assert (nothing, ready[:25]) == ("A real run would change nothing.", "The cluster demo is ready")


def test_status_has_a_line_for_each_cluster_and_node():
    nodes = [node("cp", "control_plane", ready=False), node("w1", state="paused"), node("w2", state=None)]
    problem = {"code": "host_unreachable", "node": "w3", "message": "w3 is off.", "remedy": "Start it."}
    sick = cluster(state="partial", healthy=False, nodes=nodes, problems=[problem])
    stopped = cluster(name="idle", state="stopped", nodes=[node("cp", state="stopped", version=None)])
    assert list(status.table([sick, stopped])) == [
        "NAME  TYPE           STATUS       VERSION  ADDRESS",
        "demo  kind           unhealthy    v1.34.3  https://127.0.0.1:6443",
        "  cp  control plane  not ready    v1.34.3  10.0.0.2",
        "  w1  worker         paused       v1.34.3  10.0.0.2",
        "  w2  worker         ready        v1.34.3  10.0.0.2",
        "  w3  -              unreachable  -        -",
        "idle  kind           stopped      -        https://127.0.0.1:6443",
        "  cp  worker         stopped      -        10.0.0.2",
        "",
        "demo: w3 is off. Start it. (host_unreachable)",
    ]
