"""The playbooks for daily chores, on a cluster with one node."""

from __future__ import annotations

import re

from support.live.clusters import POD_IMAGE, docker, run


def play(playbook, cluster, *variables):
    given = " ".join((f"evenkeel_cluster={cluster.name}", *variables))
    return run("ansible-playbook", f"evenkeel.kube.{playbook}", "-e", given, timeout=660)


def check_load(cluster):
    names, node = [f"example.test/{cluster.name}:{tag}" for tag in "ab"], cluster.control_plane()
    for name in names:
        docker("tag", POD_IMAGE, name)
    try:
        outputs = [play("load", cluster, f"evenkeel_images={','.join(names)}") for _run in range(2)]
    finally:
        docker("rmi", *names)
    assert set(names) <= set(docker("exec", node, "ctr", "--namespace=k8s.io", "images", "list", "--quiet").split())
    assert f"\n{names[1]} is now in {node}.\n" in outputs[0]
    assert f"\n{names[1]} was already in {node}.\n" in outputs[1]


def check_status(cluster):
    output = run("ansible-playbook", "evenkeel.kube.status")
    version = cluster.get("node", cluster.control_plane())["status"]["nodeInfo"]["kubeletVersion"]
    lines = [re.sub(" +", " ", line) for line in output.splitlines()]
    url = cluster.kubectl("config", "view", "--output=jsonpath={..server}")
    below = lines[lines.index(f"{cluster.name} {cluster.distribution} healthy {version} {url}") + 1]
    assert below.startswith(f" {cluster.control_plane()} control plane ready {version} ")
