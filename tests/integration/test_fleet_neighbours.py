"""Hosts that others have set up, hosts behind a firewall or on two networks, and hosts without a way out."""

from __future__ import annotations

import base64
import os
import re
from ipaddress import ip_interface
from urllib.request import urlretrieve

import pytest

from support.live.clusters import eventually, run
from support.live.fleet import KUBELITE, hosts_for

extended = pytest.mark.extended


@extended
def test_clusters_come_up_behind_a_firewall_and_from_an_air_gap(tmp_path):
    with hosts_for("k3s", 3, tmp_path) as fleet:
        first, second, worker = fleet.hosts
        fleet.servers, fleet.workers = [first, second], [worker]
        airgap = tmp_path / "airgap"
        airgap.mkdir()
        for name in ("k3s", "sha256sum-amd64.txt", "k3s-airgap-images-amd64.tar.zst"):
            urlretrieve(f"{os.environ['EVENKEEL_K3S_RELEASES']}/v1.31.4%2Bk3s2/{name}", airgap / name)  # noqa: S310
        offline = {"k3s_airgap_dir": str(airgap), "k3s_releases_url": "http://127.0.0.1:1"}
        # Nothing provides this endpoint yet, and the worker must join all the same.
        fleet.host_variables[second] = {"evenkeel_cluster": "other", **offline}
        fleet.host_variables[first] = fleet.host_variables[worker] = {"k3s_api_endpoint": "api.invalid"}
        for host in (first, worker):
            fleet.shell(host, "ufw allow 22/tcp; ufw --force enable")

        built = fleet.play()
        clusters = {host: result["cluster"] for host, result in built.results.items()}
        assert {host: (c["name"], c["healthy"], len(c["nodes"])) for host, c in clusters.items()} == {
            first: (fleet.name, True, 2),
            worker: (fleet.name, True, 2),
            second: ("other", True, 1),
        }
        assert (clusters[first]["api_url"], built.codes) == ("https://api.invalid:6443", {"api_unreachable"})
        direct = (f"--server=https://{fleet.address(first)}:6443", "--tls-server-name=api.invalid")
        assert len(fleet.get("nodes", *direct)["items"]) == 2
        assert "6443/tcp" in fleet.shell(first, "ufw status")
        assert "+k3s2" in fleet.shell(second, "k3s --version")
        assert "lab/airgap" in fleet.shell(second, "k3s ctr images list --quiet")
        assert fleet.play().changed == set()


@extended
def test_a_cluster_of_k3s_own_script_is_taken_over_and_grows(tmp_path):
    with hosts_for("k3s", 4, tmp_path) as fleet:
        server, agent, *added = fleet.hosts
        fleet.servers, fleet.workers = [server], [agent]
        fleet.shell(
            server, "mkdir -p /etc/rancher/k3s; echo 'cluster-cidr: 10.77.0.0/16' >/etc/rancher/k3s/config.yaml"
        )
        install = fleet.control("install-k3s")
        run(*install, server, "server", "--kubelet-arg=max-pods=77", K3S_TOKEN=fleet.data, timeout=300)
        run(*install, agent, K3S_TOKEN=fleet.data, K3S_URL=f"https://{fleet.address(server)}:6443", timeout=300)

        starts = fleet.starts()
        taken = fleet.play()
        assert (taken.result["cluster"]["datastore"]["type"], fleet.starts()) == ("sqlite", starts)
        assert fleet.play().changed == set()
        fleet.seed()
        assert "is sqlite" in fleet.module(server, "etcd_member", name="a", state="absent", fails=True)["msg"]

        fleet.servers += added
        fleet.check(fleet.play())
        for node in (fleet.get("node", host) for host in fleet.servers):
            assert (node["status"]["capacity"]["pods"], node["spec"]["podCIDR"][:6]) == ("77", "10.77.")

        fleet.power("wipe", *added)
        assert "majority_lost" in fleet.play(fails=True).codes


def test_microk8s_is_taken_over_joined_from_files_and_repaired(tmp_path):
    with hosts_for("microk8s", 2, tmp_path) as fleet:
        server, worker = fleet.hosts
        fleet.servers = [server]
        fleet.shell(server, "modprobe nf_conntrack; snap install microk8s --classic --channel=1.31/stable")
        eventually(lambda: "dns: enabled" in fleet.attempt(server, "/snap/bin/microk8s status --format short").stdout)
        fleet.shell(server, "/snap/bin/microk8s enable hostpath-storage")
        snaps = tmp_path / "snaps"
        snaps.mkdir()
        download = "snap download snapd; snap download core20; snap download microk8s --channel=1.31"
        for name in fleet.shell(server, f"mkdir /root/snaps; cd /root/snaps; {{ {download}; }} >&2; ls").split():
            (snaps / name).write_bytes(base64.b64decode(fleet.shell(server, f"base64 /root/snaps/{name}")))
        fleet.shell(worker, "touch /var/lib/snapd/lab-offline")

        fleet.workers, fleet.variables = [worker], {"microk8s_snap_dir": str(snaps)}
        grown = fleet.play()
        assert grown.nodes("install") == [worker]
        assert "1.31/stable" in fleet.shell(server, "snap list microk8s")
        assert "hostpath-storage: enabled" in fleet.shell(server, "/snap/bin/microk8s status --format short")
        fleet.seed()

        fleet.check_start_limit(worker)

        arguments = "/var/snap/microk8s/current/args"
        fleet.shell(worker, f": >{arguments}/kubelet; : >{arguments}/traefik/provider.yaml")
        fleet.shell(server, "/snap/bin/microk8s stop")
        fleet.reboot(worker)
        fleet.check(fleet.play())
        assert "last_control_plane" in fleet.play("remove_node", evenkeel_remove=server, fails=True).codes


def interfaces_between_pods(fleet, sender, receiver):
    """The interfaces on which a request from a new pod on one host arrives for the web server's pod on the other."""
    target = fleet.get("pod", receiver)["status"]["podIP"]
    rules = [f"FORWARD -i {interface} -d {target}" for interface in ("eth0", "eth1")]
    # A rule without a target only counts.
    fleet.shell(receiver, "; ".join(f"iptables -I {rule}" for rule in rules))
    fleet.start_pod("client", f"busybox wget -qO- http://{target}/", nodeName=sender)
    fleet.kubectl("wait", "--for=jsonpath={.status.phase}=Succeeded", "pod/client", "--timeout=100s")
    fleet.kubectl("delete", "pod", "client")
    counted = fleet.shell(receiver, "iptables-save -c -t filter")
    fleet.shell(receiver, "; ".join(f"iptables -D {rule}" for rule in rules))
    return re.findall(rf"(?m)^\[[1-9]\d*:\d+\] -A FORWARD -d {re.escape(target)}/32 -i (eth\d)", counted)


@extended
def test_pod_traffic_takes_the_interface_of_the_nodes_address(tmp_path):
    with hosts_for("k3s", 2, tmp_path) as fleet:
        server, worker = fleet.hosts
        fleet.servers, fleet.workers = [server], [worker]
        private = fleet.add_interface(server, worker)
        assert {fleet.shell(host, "ip route show default").split()[4] for host in private} == {"eth0"}
        fleet.host_variables[server] = {"evenkeel_node_ip": private[server]}
        fleet.host_variables[worker] = {"evenkeel_node_ip": private[worker]}
        fleet.play()
        serve = "mkdir /w; echo served >/w/index.html; busybox httpd -f -p 80 -h /w"
        fleet.start_pod(worker, serve, nodeName=worker, restartPolicy="Always")
        fleet.kubectl("wait", "--for=condition=Ready", f"pod/{worker}", "--timeout=100s")

        def await_route_to_worker(address):
            target = fleet.get("pod", worker)["status"]["podIP"]
            eventually(lambda: f"via {address} " in fleet.shell(server, f"ip route get {target}"), 60)

        assert interfaces_between_pods(fleet, server, worker) == ["eth1"]
        assert f"via {private[server]} dev eth1" in fleet.shell(worker, "ip route")

        # As an earlier release leaves a host.
        forget = "import json; p = '/var/lib/evenkeel/host.json'; r = json.load(open(p)); "
        forget += "del r['settings']['interface']; open(p, 'w').write(json.dumps(r))"
        fleet.shell(worker, f'python3 -c "{forget}"; rm /etc/rancher/k3s/evenkeel-copies.json')
        fleet.shell(worker, "sed -i /^flannel-iface:/d /etc/rancher/k3s/config.yaml.d/*; systemctl restart k3s-agent")
        await_route_to_worker(fleet.address(worker))

        starts = fleet.starts()
        fleet.play()
        assert [host for host, start in fleet.starts().items() if start != starts[host]] == [worker]
        await_route_to_worker(private[worker])
        assert interfaces_between_pods(fleet, server, worker) == ["eth1"]
        assert fleet.play().changed == set()

        # An agent exits for as long as its Node has an address that the host has lost.
        old = ip_interface(fleet.shell(worker, "ip -o -4 address show dev eth1").split()[3])
        new = str(old.network[-2])
        fleet.shell(worker, f"ip address del {old} dev eth1; ip address add {new}/{old.network.prefixlen} dev eth1")
        fleet.host_variables[worker] = {"evenkeel_node_ip": new}
        assert fleet.play().nodes("readdress_nodes") == [worker]
        await_route_to_worker(new)
        assert fleet.play().changed == set()


@extended
def test_rbac_that_has_reached_only_one_control_plane_is_enforced_on_all(tmp_path):
    with hosts_for("microk8s", 2, tmp_path) as fleet:
        first, second = fleet.servers = fleet.hosts[:2]
        fleet.play()

        def may_anybody_read_secrets():
            ask = "/snap/bin/microk8s kubectl auth can-i get secrets --as=nobody"
            return [fleet.attempt(host, ask).stdout.split()[:1] for host in fleet.servers]

        fleet.shell(second, "systemctl stop snap.microk8s.daemon-cluster-agent")
        assert "Failed to reach node" in fleet.attempt(first, "/snap/bin/microk8s enable rbac").stdout
        fleet.shell(second, "systemctl start snap.microk8s.daemon-cluster-agent")
        # This one gives both the flag, and restarts neither.
        eventually(lambda: fleet.attempt(first, "/snap/bin/microk8s enable rbac").returncode == 0, 60)
        fleet.shell(first, f"systemctl restart {KUBELITE}")
        status = "/snap/bin/microk8s status --format short"
        eventually(lambda: "core/rbac: enabled" in fleet.attempt(second, status).stdout)
        eventually(lambda: may_anybody_read_secrets() == [["no"], ["yes"]], 60)
        assert "rbac_not_enforced" in str(fleet.module(second, "cluster_info"))

        fleet.variables["microk8s_addons"] = {"rbac": True}
        starts = fleet.starts()
        mended = fleet.play()
        assert may_anybody_read_secrets() == [["no"], ["no"]]
        assert [host for host, start in fleet.starts().items() if start != starts[host]] == [second]
        assert "rbac_not_enforced" not in mended.codes
        assert fleet.play().changed == set()
