"""The versions of Kubernetes after 1.31 that the lab can build: a new cluster of the newest, and the upgrades to it."""

from __future__ import annotations

import pytest

from support import modules
from support.live.clusters import docker, eventually, identities, node_image, scratch_cluster
from support.live.damage import damage_file, meaning
from support.live.writes import writing

pytestmark = pytest.mark.extended

VERSIONS = ("1.31.4", "1.32.3", "1.33.4", "1.34.3")


def check_version(cluster, result, version):
    assert {node["version"] for node in result["cluster"]["nodes"]} == {f"v{version}"}
    # Not the mirror pods, which a new kubelet deletes and takes up to a sync period to make again.
    for node in (node["name"] for node in result["cluster"]["nodes"] if node["role"] == "control_plane"):
        for program in ("kube-apiserver", "kube-controller-manager", "kube-scheduler"):
            script = f"/proc/$(pgrep -f '^{program} ')/root/usr/local/bin/{program} --version"
            assert docker("exec", node, "sh", "-c", script).split() == ["Kubernetes", f"v{version}"]
    proxy = cluster.get("--namespace=kube-system", "daemonset", "kube-proxy")["spec"]["template"]["spec"]
    assert proxy["containers"][0]["image"].endswith(f":v{version}")


def restore(cluster, archive):
    modules.succeed("snapshot", cluster=cluster.name, path=str(archive))
    cluster.kubectl("create", "configmap", "later")
    result = modules.succeed("snapshot", cluster=cluster.name, path=str(archive), state="restored")
    assert "later" not in cluster.kubectl("get", "configmaps")
    return result


@pytest.mark.parametrize("version", VERSIONS[-2:])
def test_a_new_cluster_survives_a_stop_a_rolling_restart_and_a_restore(version, tmp_path):
    with scratch_cluster("current") as cluster:
        check_version(cluster, cluster.cycle(control_planes=3, workers=1, image=node_image(version)), version)
        cluster.survive_stop_and_start(3, 1)
        cluster.check_whole(cluster.ensure(state="restarted"), 3, 1)
        cluster.check_whole(restore(cluster, tmp_path / "archive"), 3, 1)


def test_the_newest_gets_back_its_instance_config_and_completes_a_node_that_registered_by_itself():
    with scratch_cluster("current") as cluster:
        cluster.ensure(workers=1, image=node_image(VERSIONS[-1]))
        cluster.seed(wait=False)
        worker, path = cluster.worker(), "/var/lib/kubelet/instance-config.yaml"
        before = meaning(worker, path)
        damage_file(worker, path, "cut off", crash=False)
        assert "repair_files" in modules.actions(cluster.cycle())
        assert meaning(worker, path) == before

        cluster.kubectl("delete", "node", worker)
        # As the garbage collector does within a minute. Only the annotation then shows that the Node is a new one.
        cluster.kubectl("delete", "pods", "--all-namespaces", f"--field-selector=spec.nodeName={worker}", "--force")
        docker("exec", worker, "systemctl", "restart", "kubelet")
        eventually(lambda: worker in cluster.kubectl("get", "nodes"), 60)
        result = cluster.cycle()

        assert "register_node" in modules.actions(result)
        cluster.check_whole(result, 1, 1)


def test_kind_goes_from_1_31_to_the_newest_and_loses_no_write(tmp_path):
    images = {version: node_image(version) for version in VERSIONS}
    with scratch_cluster("rising") as cluster:
        before = identities(cluster.ensure(control_planes=3, workers=1, image=images[VERSIONS[0]]))
        cluster.seed(wait=False)

        with writing(cluster) as client:
            for version in VERSIONS[1:]:
                arguments = {"image": images[version], "upgrade_snapshots": str(tmp_path / "snapshots")}
                result = cluster.ensure(**arguments)
                check_version(cluster, result, version)
                cluster.check_whole(result, 3, 1)
                assert identities(result) == before
                assert not any(node["spec"].get("unschedulable") for node in cluster.get("nodes")["items"])
                assert not cluster.ensure(**arguments)["changed"]
        client.check(mostly_taken=True)

        # These use the configuration that three releases of kubeadm have migrated.
        check_version(cluster, cluster.ensure(workers=2), VERSIONS[-1])
        docker("rm", "--force", cluster.control_plane(2))
        cluster.check_whole(cluster.ensure(), 3, 2)
        cluster.check_whole(restore(cluster, tmp_path / "archive"), 3, 2)


def test_an_upgraded_node_keeps_its_version_in_a_new_container(tmp_path):
    """kind is upgraded inside its container, whose image stays the older one."""
    with scratch_cluster("again") as cluster:
        cluster.ensure(image=node_image(VERSIONS[-2]))
        cluster.ensure(image=node_image(VERSIONS[-1]), upgrade_snapshots=str(tmp_path))

        changed = cluster.cycle(env={"COLOUR": "blue"})

        assert "recreate" in modules.actions(changed)
        assert VERSIONS[-1] in docker("exec", cluster.control_plane(), "kubelet", "--version")
        check_version(cluster, changed, VERSIONS[-1])
