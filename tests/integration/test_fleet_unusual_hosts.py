"""Hosts that differ from the lab's usual ones in ways to which k3s or MicroK8s is sensitive."""

from __future__ import annotations

import pytest

from support.live.clusters import eventually, run
from support.live.fleet import hosts_for

pytestmark = pytest.mark.extended

# The peer port of the etcd that a reset runs.
TAKE_PORT = "import socket, signal; held = socket.create_server(('127.0.0.1', 2400)); signal.pause()"
# Like sudo-rs, it keeps no variable for -E.
SUDO_RS = r"""
mkdir -p /usr/lib/cargo/bin
printf '%s\n' '#!/bin/sh' '[ "$1" != -E ] || shift' 'exec /usr/bin/sudo.ws "$@"' >/usr/lib/cargo/bin/sudo
chmod 755 /usr/lib/cargo/bin/sudo
mv /usr/bin/sudo /usr/bin/sudo.ws
ln -s /usr/lib/cargo/bin/sudo /usr/bin/sudo
"""
# It moves the command snap into a package, which only the proxy that it starts can deliver.
SNAPD_BEHIND_PROXY = r"""
umask 022
mkdir -p /srv/proxy/snapd/DEBIAN /srv/proxy/snapd/usr/bin
cd /srv/proxy
mv /usr/bin/snap snapd/usr/bin
printf '%s\n' 'Package: snapd' 'Version: 9' 'Architecture: all' 'Maintainer: lab' 'Description: snap' >control
cp control snapd/DEBIAN
dpkg-deb --build snapd snapd.deb
printf 'Filename: snapd.deb\nSize: %s\nSHA256: %s\n' $(stat -c %s snapd.deb) $(sha256sum snapd.deb | cut -c-64) |
    cat control - >Packages
rm -f /etc/apt/sources.list.d/*
echo 'deb [trusted=yes] http://packages.invalid/ ./' >/etc/apt/sources.list
cat >proxy.py <<'PROXY'
import http.server
class Handler(http.server.SimpleHTTPRequestHandler):
    def translate_path(self, path):
        return "/srv/proxy/" + path.rpartition("/")[2]
http.server.HTTPServer(("", 3128), Handler).serve_forever()
PROXY
systemd-run python3 /srv/proxy/proxy.py
"""


def remains(fleet, host):
    """Returns whether the host has pods, and whether it has Kubernetes' packet rules."""
    checks = ("pgrep -f containerd-shim", "xtables-nft-multi iptables-save | grep KUBE-")
    return tuple(fleet.attempt(host, check).returncode == 0 for check in checks)


def test_k3s_with_no_iptables_a_linked_data_folder_settings_in_variables_and_a_reset_that_fails(tmp_path):
    with hosts_for("k3s", 2, tmp_path) as fleet:
        first, second = fleet.servers = fleet.hosts
        fleet.variables = {"k3s_preflight": False, "k3s_timeout": 120}
        fleet.shell(first, "rm /usr/sbin/iptables* /usr/sbin/ip6tables*")
        fleet.shell(first, "mkdir -p /srv/k3s /var/lib/rancher; ln -s /srv/k3s /var/lib/rancher/k3s")
        run(*fleet.control("install-k3s"), first, "server", "--cluster-init", K3S_KUBECONFIG_MODE="640", timeout=300)
        eventually(lambda: remains(fleet, first) == (True, True), 90)

        assert fleet.play().result["cluster"]["healthy"]
        seen = {"mode": fleet.shell(second, "stat -c %a /etc/rancher/k3s/k3s.yaml")}

        archive = str(tmp_path / "backup.tar.gz")
        fleet.play("backup", evenkeel_snapshot=archive)
        for host in fleet.hosts:
            fleet.shell(host, f'systemd-run python3 -c "{TAKE_PORT}"')
        said = fleet.play("restore", fails=True, evenkeel_snapshot=archive, k3s_timeout=40).result["msg"]
        seen["quotes the reset"] = "--cluster-reset did not finish" in said and "etcd stopped" in said

        fleet.play("reset", evenkeel_confirm=fleet.name)
        seen["pods"], seen["rules"] = remains(fleet, first)
        assert seen == {"mode": "640", "quotes the reset": True, "pods": False, "rules": False}, said


def test_microk8s_with_sudo_rs_and_with_snapd_behind_a_proxy(tmp_path):
    with hosts_for("microk8s", 2, tmp_path) as fleet:
        server, worker = fleet.hosts
        fleet.servers, fleet.workers = [server], [worker]
        proxy = {"http_proxy": f"http://{fleet.address(server)}:3128"}
        fleet.variables = {"microk8s_preflight": False, "microk8s_channel": "1.31/stable", "evenkeel_proxy": proxy}
        fleet.shell(server, SNAPD_BEHIND_PROXY)
        fleet.shell(worker, SUDO_RS)

        refused = fleet.play(fails=True)
        assert (refused.codes, refused.changed) == ({"unsupported"}, set()), refused.result["msg"]
        assert f"sudo-rs, which is the sudo of {worker}" in refused.result["msg"]

        fleet.shell(worker, "ln -sf sudo.ws /usr/bin/sudo")
        assert fleet.play().result["cluster"]["healthy"]
        assert fleet.shell(server, "dpkg-query --show --showformat '${Version}' snapd") == "9"

        # The refusal has a reason.
        fleet.shell(worker, "ln -sf /usr/lib/cargo/bin/sudo /usr/bin/sudo")
        assert "SNAP_DATA" in fleet.attempt(worker, "/snap/bin/microk8s leave").stderr
