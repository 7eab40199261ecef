"""k3s on a host: taking it over, getting it there, and taking it off."""

from __future__ import annotations

import hashlib
import socket
import struct
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.base import STAGED
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.k3s.controller.settings import (
    installed_settings,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.k3s.host import (
    installed,
    removal,
    software,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.k3s.layout import (
    ENVIRONMENT_FILE,
    Layout,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._k3s import paths
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Role
from support.inventories import NOW, VERSION, Inventory
from support.k3s_hosts import BINARY, HEAD, LAYOUT, UNIT, adopting, described, written

DIGEST = hashlib.sha256(BINARY.encode()).hexdigest()
SETTINGS = {"node-name": "s1", "data-dir": "/srv/k3s", "disable": ["traefik", "servicelb"]}
INSTALLERS = {
    "script": {
        UNIT: f"{HEAD}ExecStart=/usr/local/bin/k3s \\\n    server \\\n\t'--cluster-init' \\\n\t'--node-name' \\\n"
        "\t's1' \\\n\t'--disable=traefik' \\\n\t'--disable' \\\n\t'servicelb' \\\n\t'-d' \\\n\t'/srv/k3s' \\\n\n",
        f"{UNIT}.env": "K3S_TOKEN='their-token'\n",
    },
    "k3s-ansible": {
        UNIT: f"{HEAD}# A comment\nExecStart=/usr/local/bin/k3s server --data-dir /srv/k3s "
        "--server https://s0.example.com:6443 --token their-token --disable traefik,servicelb\n",
        paths.CONFIG: "node-name: s1\n",
    },
    "files": {
        UNIT: f"{HEAD}ExecStart=/usr/local/bin/k3s server\n",
        paths.CONFIG: "---\n# node-name: old\nnode-name: 's1' # It's short.\ndata-dir: /old\ndisable:\n  - traefik\n",
        f"{paths.CONFIG}.d/10-more.yml": 'token: their-token\n"data-dir": "/srv/k3s"\ndisable+: [servicelb]\n',
    },
    "override": {
        UNIT: f"{HEAD}ExecStart=/usr/local/bin/k3s server --node-name old\n",
        f"{UNIT}.d/override.conf": "[Service]\nExecStart=\nExecStart=/usr/local/bin/k3s server $ARGS -d ${DATA}\n",
        "/etc/default/k3s": '# ARGS=old\nARGS="--node-name s1 --disable traefik --disable servicelb"\nDATA=/srv/k3s\n',
    },
}


@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize("installer", INSTALLERS)
def test_another_tools_server_is_taken_over_without_a_restart(staged, installer, windows):
    contents = {p: "\ufeff" + t.replace("\n", "\r\n") if windows else t for p, t in INSTALLERS[installer].items()}
    inventory = adopting(staged, contents)
    found = inventory.hosts["s1"].installation
    assert (found.name, found.version, found.whole, found.facts["layout"]["data"]) == ("s1", VERSION, True, "/srv/k3s")
    assert installed_settings(found).effective.items() >= SETTINGS.items()
    assert inventory.outline() == ["configure s1"]
    assert inventory.ask(config={"disable": "traefik"}, token="their-token").outline() == ["configure s1"]  # noqa: S106


@pytest.mark.parametrize("installer", INSTALLERS)
def test_a_new_server_inherits_all_but_what_is_a_hosts_own(staged, installer):
    install = adopting(staged, INSTALLERS[installer], "s2").steps("install")["s2"]
    assert written(install, LAYOUT.inherited) == {"data-dir": "/srv/k3s", "disable+": ["traefik", "servicelb"]}
    assert install.args.settings["layout"]["data"] == "/srv/k3s"


def test_a_new_server_inherits_the_variables_that_are_not_a_hosts_own(staged):
    contents = {
        UNIT: f"{HEAD}Environment=K3S_P2P_PORT=5002 LANG=C\nExecStart=/usr/local/bin/k3s server\n",
        f"{UNIT}.env": "K3S_TOKEN=their-token\nK3S_NODE_NAME=s1\nK3S_AGENT_TOKEN='for agents'\nK3S_DATA_DIR=/srv/k3s\n",
    }
    install = adopting(staged, contents, "s2").steps("install")["s2"]
    assert install.args.settings["files"][ENVIRONMENT_FILE] == "K3S_P2P_PORT=5002\nK3S_AGENT_TOKEN='for agents'\n"
    assert written(install, LAYOUT.inherited) == {"data-dir": "/srv/k3s"}
    assert "for agents" in install.args.secrets()
    with_own = adopting(staged, contents, "s2").ask("s2", env={"GOGC": 90}).steps("install")["s2"]
    assert with_own.args.settings["files"][ENVIRONMENT_FILE].endswith("K3S_AGENT_TOKEN='for agents'\nGOGC=90\n")


def test_an_agent_is_found_under_any_unit_name_and_a_server_by_its_data_alone(staged):
    assert installed.find(staged.host) is None
    staged.files({f"{paths.DEFAULT_DATA}/server/db/state.db": ""})
    assert installed.find(staged.host).layout == LAYOUT
    staged.files({"/etc/systemd/system/k3s-node.service": "ExecStart=/opt/bin/k3s agent -i 192.0.2.7,2001:db8::7\n"})
    setup = installed.find(staged.host)
    assert setup.layout == Layout(Role.WORKER, "k3s-node.service", "/opt/bin/k3s")
    assert setup.value("node-ip") == "192.0.2.7"


def test_a_server_with_a_tombstone_is_not_whole(staged):
    assert not described(staged, {**INSTALLERS["script"], "/srv/k3s/server/db/etcd/tombstone": ""}).whole


@pytest.mark.parametrize(
    ("flags", "env", "options", "said"),
    [
        ("--disable-agent", "", {}, "without a Node"),
        ("--write-kubeconfig-mode 644", "", {"config": {"write-kubeconfig-mode": "600"}}, "command line"),
        ("", "", {"config": {"cluster-cidr": "10.50.0.0/16"}}, "cluster-cidr of s1 cannot change"),
        ("--token their-token", "", {"token": "hunter22"}, "on its unit's command line"),
        ("", "", {"token": "K10cd::server:hunter22"}, "is not the token"),
        ("", "", {"version": "1.32.0"}, f"s1 runs {VERSION}"),
    ],
)
def test_what_cannot_be_managed_or_changed_is_refused_by_name(staged, flags, env, options, said):
    inventory = adopting(staged, {UNIT: f"{HEAD}ExecStart={LAYOUT.binary} server {flags}\n", f"{UNIT}.env": env})
    [message] = inventory.ask(**options).refusal().values()
    assert said in message
    assert "hunter22" not in message


def test_a_broken_config_file_is_not_quoted(staged):
    with pytest.raises(KubeError, match=r"config\.yaml is not valid YAML at line") as caught:
        adopting(staged, {**INSTALLERS["files"], paths.CONFIG: 'token: "hunter22\n'}).plan()
    assert "hunter22" not in str(caught.value)


def test_a_new_server_must_agree_with_the_others():
    refused = Inventory("s1", "s2").ask("s2", config={"flannel-backend": "host-gw"}).refusal()
    assert "flannel-backend of s2 differs from that of s1" in refused["fixed_option"]


def test_the_certificate_names_the_endpoint_and_the_way_ansible_reaches_the_server():
    inventory = Inventory(new="s1 w1").ask(host={"contact": "s.example.com"}, api_endpoint="vip.example.com:443")
    settings = {host: written(step, LAYOUT.settings) for host, step in inventory.steps("install").items()}
    assert settings == {
        "s1": {"node-ip": "198.18.0.1", "tls-san+": ["s.example.com", "vip.example.com"]},
        "w1": {"node-ip": "198.18.1.1"},
    }


def test_a_manifest_that_is_no_longer_listed_is_deleted():
    inventory = Inventory("s1", manifests={"old": {"kind": "A"}}).ask(manifests={"new.yml": "kind: B\r\n"})
    quiet = inventory.steps("configure")["s1"].args.settings["quiet_files"]
    assert (quiet[LAYOUT.manifest("old")], quiet[LAYOUT.manifest("new")]) == ("", "kind: B\n")


def airgapped(folder, names, members="", new="s1 w1"):
    for name in names:
        (folder / name).write_text(name)
    return Inventory(members, new, airgap_dir=str(folder))


def test_each_host_gets_the_air_gap_files_that_suit_it(tmp_path):
    amd64 = {"k3s", "sha256sum-amd64.txt", "k3s-airgap-images-amd64.tar.zst", "own.tar"}
    arm64 = {"k3s-arm64", "sha256sum-arm64.txt", "k3s-airgap-images-arm64.tar.zst", "own.tar", "k3s-selinux.rpm"}
    inventory = airgapped(tmp_path, {*amd64, *arm64, "k3s-airgap-images-arm.tar", "README.md"})
    inventory.change("w1", "system", architecture="arm64", selinux_enforcing=True)
    sent = {host: set(step.args.package["files"]) for host, step in inventory.steps("install").items()}
    assert (sent, inventory.only("resolve_version")) == ({"s1": amd64, "w1": arm64}, [])


def test_an_air_gap_folder_without_a_hosts_binary_is_refused(tmp_path):
    refused = airgapped(tmp_path, ["k3s"]).change("w1", "system", architecture="arm64").refusal()
    assert "no file named k3s-arm64, which w1 needs" in refused["airgap_incomplete"]


def test_a_member_is_sent_only_images_that_differ_and_never_another_binary(tmp_path):
    inventory = airgapped(tmp_path, ["k3s", "own.tar"], "s1", "")
    sums = {name: hashlib.sha256(name.encode()).hexdigest() for name in ("k3s", "own.tar")}
    assert inventory.with_facts("s1", staged=sums).outline() == []
    assert inventory.with_facts("s1", staged={**sums, "own.tar": "old"}).steps("configure")["s1"].why == ("own.tar",)
    assert "is not the one" in inventory.with_facts("s1", staged={**sums, "k3s": "old"}).refusal()["fixed_option"]


def test_sent_files_are_put_in_place_if_the_list_of_checksums_agrees(staged):
    sent = {"k3s": BINARY, "own.tar": "images", "sha256sum-amd64.txt": f"{'0' * 64}  k3s\r\n"}
    staged.files({f"{STAGED}/{name}": text for name, text in sent.items()})
    package = {"architecture": "amd64", "files": dict.fromkeys(sent, {"sha256": DIGEST})}  # noqa: RUF024
    with pytest.raises(KubeError, match="k3s in k3s_airgap_dir has the checksum"):
        software.provide(staged.host, LAYOUT, package, Deadline(30))
    assert not staged.host.has(LAYOUT.binary)
    staged.files({f"{STAGED}/sha256sum-amd64.txt": f"{DIGEST}  k3s\r\n"})
    software.provide(staged.host, LAYOUT, package, Deadline(30))
    assert staged.host.read(f"{paths.DEFAULT_DATA}/agent/images/own.tar") == "images"
    with pytest.raises(KubeError, match=r"the cluster needs v1\.30"):
        software.provide(staged.host, LAYOUT, {**package, "version": "v1.30.0+k3s1"}, Deadline(30))


class Releases(BaseHTTPRequestHandler):
    """Gives a file's answers in turn, and its last for ever: a text, a status, or an address to go to."""

    def do_GET(self):
        self.server.asked.append(self.path)
        answers = self.server.answers.get(self.path.rpartition("/")[2], [404])
        answer = answers.pop(0) if answers[1:] else answers[0]
        if isinstance(answer, int):
            self.send_error(answer)
        elif answer.startswith("/"):
            self.wfile.write(f"HTTP/1.0 302 Found\r\nLocation: {answer}\r\n\r\n".encode())
        else:
            self.wfile.write(f"HTTP/1.0 200 OK\r\n\r\n{answer}".encode())


@pytest.fixture
def releases(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Releases) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        server.package = {"architecture": "arm64", "version": VERSION, "releases_url": url, "channels_url": url}
        listing = f"{'0' * 64}  k3s-arm64.sig\n{DIGEST}  k3s-arm64\n"
        server.asked, server.answers = [], {"sha256sum-arm64.txt": [listing], "k3s-arm64": [BINARY]}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_download_outlasts_two_faults_and_is_not_repeated(staged, releases):
    releases.answers["k3s-arm64"] = [503, BINARY[:9], BINARY]
    for _run in range(2):
        software.provide(staged.host, LAYOUT, releases.package, Deadline(30))
    assert staged.host.read(LAYOUT.binary) == BINARY
    assert releases.asked == [f"/v1.31.4%2Bk3s1/{name}" for name in ("sha256sum-arm64.txt", *["k3s-arm64"] * 3)]


@pytest.mark.parametrize(
    ("answers", "said", "requests"),
    [
        ({"k3s-arm64": ["altered"]}, f"its release lists {DIGEST}", 4),
        ({"k3s-arm64": [404]}, "it answers 404", 2),
        ({"sha256sum-arm64.txt": ["<html>Sign in</html>"]}, "no line for k3s-arm64", 1),
    ],
)
def test_a_bad_download_leaves_the_old_binary_and_nothing_else(staged, releases, answers, said, requests):
    staged.files({LAYOUT.binary: "old"})
    releases.answers.update(answers)
    with pytest.raises(KubeError, match=said):
        software.provide(staged.host, LAYOUT, releases.package, Deadline(30))
    assert (staged.host.read_all("/usr/local/bin/*"), len(releases.asked)) == ({LAYOUT.binary: "old"}, requests)


def test_a_channel_is_the_release_that_it_redirects_to(releases):
    releases.answers.update({"stable": ["/tag/v1.31.4%2Bk3s1"], "v9.9": ["{}"]})
    assert software.resolve({**releases.package, "channel": "stable"}, Deadline(30)) == VERSION
    with pytest.raises(KubeError, match="names no release"):
        software.resolve({**releases.package, "channel": "v9.9"}, Deadline(30))


def policy_calls(staged, package, *, present=False):
    staged.program("rpm", f'test "$1" != --query || exit {int(not present)}')
    staged.program("restorecon", "")
    software.provide_policy(staged.host, LAYOUT, package, Deadline(30))
    return staged.calls()[1:]


@pytest.mark.parametrize(
    ("family", "release", "folder", "system", "command"),
    [
        ("rhel", "8.10", "/etc/yum.repos.d", "centos/8", "dnf install -y"),
        ("rhel", "9.4", "/etc/yum.repos.d", "centos/9", "dnf install -y"),
        ("suse", "15.6", "/etc/zypp/repos.d", "microos", "zypper --non-interactive install"),
    ],
)
def test_the_selinux_policy_comes_from_a_signed_repository(staged, family, release, folder, system, command):
    calls = policy_calls(staged, {"family": family, "release": release})
    assert calls[-2:] == [f"{command} k3s-selinux", f"restorecon {LAYOUT.binary}"]
    assert ("zypper --non-interactive --gpg-auto-import-keys refresh" in calls) == (family == "suse")
    assert f"/{system}/noarch\nenabled=1\ngpgcheck=1\n" in staged.host.read(f"{folder}/rancher-k3s-common.repo")


@pytest.mark.parametrize(
    ("release", "system"),
    [
        ('ID="sles"\nID_LIKE="suse opensuse"\nVARIANT_ID="server"', "slemicro"),
        ('ID="sle-micro"', "slemicro"),
        ('ID="sl-micro"', "slemicro"),
        ('ID="suse-microos"\nVARIANT_ID="sle-micro"', "slemicro"),
        ('ID="opensuse-tumbleweed"', "microos"),
    ],
)
def test_suses_enterprise_systems_get_the_policy_that_is_built_for_them(staged, release, system):
    staged.files({"/etc/os-release": release})
    policy_calls(staged, {"family": "suse"})
    assert f"/{system}/noarch" in staged.host.read("/etc/zypp/repos.d/rancher-k3s-common.repo")


@pytest.mark.parametrize("family", ["rhel", "suse"])
def test_a_policy_that_was_sent_or_is_there_needs_no_repository(staged, family):
    [install, _label] = policy_calls(staged, {"family": family, "files": {"k3s": {}, "policy.rpm": {}}})
    assert (install.split()[0], install.split()[-1]) == ("rpm", f"{STAGED}/policy.rpm")
    assert policy_calls(staged, {"family": family}, present=True) == [f"restorecon {LAYOUT.binary}"]
    assert not staged.host.has("/etc")


def test_uninstalling_spares_mounts_and_what_links_lead_to(staged):
    spared = {
        f"{paths.DEFAULT_DATA}/storage/my disk/data": "on a mount",
        "/home/me/data": "behind a link",
        "/usr/local/bin/crictl": "another's",
        "/proc/self/mountinfo": f"40 1 8:2 / {paths.DEFAULT_DATA}/storage/my\\040disk rw - ext4 /dev/sdb rw\n",
    }
    ours = (
        UNIT,
        f"{UNIT}.env",
        LAYOUT.drop_in,
        LAYOUT.join,
        LAYOUT.binary,
        paths.NODE_PASSWORD,
        f"{LAYOUT.paths.database}/a",
    )
    staged.files({**spared, **dict.fromkeys(ours, "")})
    staged.link("/var/lib/kubelet/link", staged.host.path("/home/me"))
    staged.link("/usr/local/bin/kubectl", "k3s")
    removal.delete_files(staged.host, LAYOUT, Deadline(30))
    assert staged.host.read_all("**/*") == spared
    assert not staged.host.path("/usr/local/bin/kubectl").is_symlink()


def test_ending_pods_undoes_only_their_mounts_and_packet_rules(staged):
    mounts = ("/var/lib/kubelet", "/var/lib/kubelet/pods/a", "/var/lib/kubelet/pods/a/b", "/home")
    staged.files({"/proc/self/mountinfo": "".join(f"1 1 0:0 / {mount} rw\n" for mount in mounts)})
    staged.link("/proc/self/ns/pid", "pid:[1]")
    for name in ("umount", "ip6tables-save", "ip6tables-restore"):
        staged.program(name, "")
    staged.program("iptables-save", "printf '*filter\\n:KUBE-FORWARD -\\n-A INPUT -j ufw\\nCOMMIT\\n'")
    staged.program("iptables-restore", 'cat >"$ROOT/rules"')
    removal.stop_node(staged.host, LAYOUT, Deadline(30))
    assert [call.split()[-1] for call in staged.calls() if call.startswith("umount")] == [mounts[2], mounts[1]]
    assert staged.host.read("/rules") == "*filter\n-A INPUT -j ufw\nCOMMIT\n"


def test_packet_rules_are_also_removed_with_the_iptables_that_k3s_brings(staged):
    staged.link("/proc/self/ns/pid", "pid:[1]")
    for name in ("iptables-save", "ip6tables-save"):
        staged.program(name, "exit 127")
    scripts = {"save": "printf '*nat\\n:KUBE-SERVICES -\\nCOMMIT\\n'", "restore": f"cat >{staged.root}/rules"}
    for name, script in scripts.items():
        staged.host.write(f"{paths.DEFAULT_DATA}/data/0a1b/bin/aux/iptables-{name}", f"#!/bin/sh\n{script}\n", 0o755)
    staged.link(f"{paths.DEFAULT_DATA}/data/current", "0a1b")
    removal.stop_node(staged.host, LAYOUT, Deadline(30))
    assert staged.host.read("/rules") == "*nat\nCOMMIT\n"


@pytest.mark.parametrize("link", [paths.DEFAULT_DATA, "/var/lib/rancher"])
def test_pods_are_ended_wherever_links_to_the_data_folder_lead(staged, monkeypatch, link):
    target = paths.DEFAULT_DATA.replace(link, "/mnt/disk")
    staged.link(link, staged.host.path("/mnt/disk"))
    staged.link("/proc/self/ns/pid", "pid:[1]")
    shim = "data/0a1b/bin/containerd-shim-runc-v2\0-id"
    commands = {11: f"{target}/{shim}", 12: f"{paths.DEFAULT_DATA}/{shim}", 13: f"/var/lib/other/{shim}", 14: "/pause"}
    for pid, command in commands.items():
        staged.files({f"/proc/{pid}/cmdline": command, f"/proc/{pid}/stat": f"{pid} (a) S {11 if pid == 14 else 1}"})
        staged.link(f"/proc/{pid}/ns/pid", "pid:[1]")
    for name in ("iptables-save", "ip6tables-save"):
        staged.program(name, "")
    killed = []
    monkeypatch.setattr(removal.os, "kill", lambda pid, _signal: killed.append(pid))
    removal.stop_node(staged.host, LAYOUT, Deadline(30))
    assert sorted(killed) == [11, 12, 14]


def test_a_damaged_record_loses_no_setting():
    inventory = Inventory(
        "s1", config={"kubelet-arg": ["max-pods=200"]}, tls_sans=["a.example.com"], manifests={"a": {"kind": "A"}}
    )
    inventory.with_facts("s1", record=None).ask()
    assert [o.why for o in inventory.steps("restart").values()] == []
    assert "" not in inventory.steps("configure")["s1"].args.settings["quiet_files"].values()


def test_our_files_are_read_after_other_peoples():
    assert min(LAYOUT.settings, LAYOUT.join) > f"{paths.CONFIG}.d/tls.yaml"


@pytest.mark.parametrize("comment", ["#\t'--disable' 'traefik' \\\n", "# don't disable\n"])
def test_comments_in_a_continued_line_are_skipped(staged, comment):
    found = described(
        staged, {UNIT: f"{HEAD}ExecStart=/usr/local/bin/k3s \\\n server \\\n{comment}\t'--node-name=s1' \\\n\n"}
    )
    assert found.facts["flags"] == [("node-name", "s1")]


@pytest.mark.parametrize("text", ['{"node-name": "one"}', "  node-name: one\n", "node-name:\n  one\n"])
def test_a_node_name_is_found_in_any_yaml(staged, text):
    inventory = adopting(staged, {UNIT: f"{HEAD}ExecStart=/usr/local/bin/k3s server\n", paths.CONFIG: text})
    inventory.nodes = {"one": replace(inventory.nodes["s1"], name="one")}
    inventory.voters["s1"] = replace(inventory.voters["s1"], node="one")
    inventory.leases["one"] = NOW
    assert inventory.outline() == ["configure s1"]


def test_a_connection_that_breaks_is_tried_again(staged, releases, monkeypatch):
    plain = Releases.do_GET

    def breaking(self):
        if not self.path.endswith("k3s-arm64") or "broke" in self.server.asked:
            return plain(self)
        self.server.asked.append("broke")
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n#!")
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.rfile.close()
        return self.connection.close()

    monkeypatch.setattr(Releases, "do_GET", breaking)
    software.provide(staged.host, LAYOUT, releases.package, Deadline(30))
    assert staged.host.read(LAYOUT.binary) == BINARY


def test_a_capital_false_is_false(staged):
    assert not described(staged, {**INSTALLERS["files"], paths.CONFIG: "disable-agent: False\n"}).unsupported


def test_a_first_worker_gets_the_registries(staged):
    inventory = adopting(staged, {**INSTALLERS["script"], paths.REGISTRIES: "mirrors: {docker.io: {}}\n"}, "w1")
    assert paths.REGISTRIES in inventory.steps("install")["w1"].args.settings["files"]
