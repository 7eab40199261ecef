"""kind's config. The first part has a case for each example in kind's documentation, with other values."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import pytest
import tomlkit

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.kind import containerd, kubeadm
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.kind import node as kind_node
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.kind.distribution import Kind
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.engine import balancer
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.engine.api_objects import container_body
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.environment import node_environment
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.mounts import Mount
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.observed import EngineFacts
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.ports import Port
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import RefusalError
from ansible_collections.evenkeel.kube.plugins.module_utils._model.actions import Action
from ansible_collections.evenkeel.kube.plugins.module_utils._model.datastore import Datastore, Member
from support import observations
from support.config_plans import Planned, arguments, kind, refused
from support.observations import CP1, CP2, CP3, LB, W1, W2, W3

BOTH = pytest.mark.parametrize("version", ["v1.30.3", "v1.31.4"])
SUBNET = "172.30.0.0/24"
TWIN = "fd65:7665:6e6b::ac1e:a"
CONTAINERD = """\
version = 2
[plugins."io.containerd.grpc.v1.cri".containerd]
  snapshotter = "overlayfs"
  discard_unpacked_layers = true
"""


def kubelet(planned, name, document="JoinConfiguration", version="v1.31.4"):
    return arguments(planned.documents(name, version)[document]["nodeRegistration"]["kubeletExtraArgs"])


def patch(text):
    return kind(f"kubeadmConfigPatches: [{text!r}]")


def operations(text, version="v1beta3", target="ClusterConfiguration"):
    entry = f"{{group: kubeadm.k8s.io, version: {version}, kind: {target}, patch: {text!r}}}"
    return f"kubeadmConfigPatchesJSON6902:\n- {entry}\n"


# The examples


def test_the_least_config_is_the_cluster_that_no_config_gives():
    planned = Planned(kind(), subnet=SUBNET, api_port=20001)
    assert planned.record == observations.new_record()
    assert b'"config"' not in planned.record.to_json()
    assert Planned(kind(), name=None).record.name == "kind"


def test_name():
    assert Planned(kind("name: shop-2"), name=None).nodes == ["shop-2-control-plane"]
    assert Planned(kind("name: shop-2")).nodes == [CP1]


@BOTH
def test_feature_gates_reach_every_component(version):
    found = Planned(kind('featureGates: {"Zeta": true, Alpha: false}')).documents(version=version)
    for part in ("apiServer", "controllerManager", "scheduler"):
        assert arguments(found["ClusterConfiguration"][part]["extraArgs"])["feature-gates"] == "Alpha=false,Zeta=true"
    for document in ("KubeletConfiguration", "KubeProxyConfiguration"):
        assert found[document]["featureGates"] == {"Zeta": True, "Alpha": False}


def test_runtime_config():
    found = Planned(kind('runtimeConfig: {"api/beta": "false", batch/v2: true}')).documents()["ClusterConfiguration"]
    assert arguments(found["apiServer"]["extraArgs"]) == {"runtime-config": "api/beta=false,batch/v2=true"}


@pytest.mark.parametrize("more", ["", ", apiServerAddress: 127.0.0.1"])
def test_ipv6(more):
    planned = Planned(kind(f"networking: {{ipFamily: ipv6{more}}}"), subnet=SUBNET, ports=["80:30080"])
    found, record = planned.documents(), planned.record
    ranges = {"podSubnet": "fd00:10:244::/56", "serviceSubnet": "fd00:10:96::/112"}
    assert found["ClusterConfiguration"]["networking"] == ranges
    assert found["InitConfiguration"]["localAPIEndpoint"]["advertiseAddress"] == TWIN
    assert kubelet(planned, CP1)["node-ip"] == TWIN
    assert found["KubeletConfiguration"]["address"] == "::"
    assert record.api_address == "127.0.0.1"
    static = kubeadm.with_static_members(found["ClusterConfiguration"], record.nodes, record)
    assert arguments(static["etcd"]["local"]["extraArgs"])["initial-cluster"] == f"{CP1}=https://[{TWIN}]:2380"
    assert f"[{TWIN}]:30080 check" in balancer.render(record)
    pinned = container_body(record, CP1, "172.30.0.10", ())["NetworkingConfig"]["EndpointsConfig"][record.network]
    assert pinned["IPAMConfig"] == {"IPv4Address": "172.30.0.10", "IPv6Address": TWIN}


@pytest.mark.parametrize(
    ("more", "addresses"),
    [("", f"172.30.0.10,{TWIN}"), (", serviceSubnet: 'fd00:9::/112,10.9.0.0/16'", f"{TWIN},172.30.0.10")],
)
def test_dual_stack_advertises_the_family_of_the_first_service_range(more, addresses):
    planned = Planned(kind(f"networking: {{ipFamily: dual{more}}}"), subnet=SUBNET)
    found = planned.documents()
    assert found["ClusterConfiguration"]["networking"]["podSubnet"] == "10.244.0.0/16,fd00:10:244::/56"
    assert kubelet(planned, CP1)["node-ip"] == addresses
    assert found["InitConfiguration"]["localAPIEndpoint"]["advertiseAddress"] == addresses.split(",")[0]


def test_api_server():
    planned = Planned(kind('networking: {apiServerAddress: "127.0.0.9", apiServerPort: 7443}'))
    assert planned.record.api_url(None) == "https://127.0.0.9:7443"
    assert "127.0.0.9" in planned.documents()["ClusterConfiguration"]["apiServer"]["certSANs"]


@pytest.mark.parametrize(("key", "value"), [("podSubnet", "10.50.0.0/16"), ("serviceSubnet", "10.64.0.0/12")])
def test_subnets(key, value):
    planned = Planned(kind(f'networking: {{{key}: "{value}"}}'), env={"HTTP_PROXY": "http://proxy.test"})
    assert planned.documents()["ClusterConfiguration"]["networking"][key] == value
    assert value in node_environment(planned.record, Kind.capabilities, planned.record.nodes[0])["NO_PROXY"].split(",")
    assert "overlaps" in refused(kind(f'networking: {{{key}: "{value}"}}'), subnet=value[:-2] + "24")


@pytest.mark.parametrize(("daemon_sets", "network"), [(["kube-proxy"], False), (["kube-proxy", "cilium"], True)])
def test_without_the_default_network_none_is_awaited_until_there_is_one(daemon_sets, network):
    class Kube:
        def items(self, _path, _deadline):
            return [{"metadata": {"name": name}} for name in daemon_sets]

    record = Planned(kind("networking: {disableDefaultCNI: true}")).record
    assert Kind().expectations(record, Kube(), None).network is network


def test_kube_proxy_modes():
    proxy = Planned(kind('networking: {kubeProxyMode: "nftables"}')).documents()["KubeProxyConfiguration"]
    assert (proxy["mode"], proxy["conntrack"]) == ("nftables", {"maxPerCore": 0, "tcpBeLiberal": True})
    planned = Planned(kind("networking: {kubeProxyMode: none}"))
    assert "KubeProxyConfiguration" not in planned.documents()
    assert kubeadm.addons(planned.record) == ["coredns"]


@pytest.mark.parametrize(
    ("roles", "names"),
    [("cww", [CP1, W1, W2]), ("cwww", [CP1, W1, W2, W3]), ("cccwww", [CP1, CP2, CP3, W1, W2, W3]), ("wc", [CP1, W1])],
)
def test_nodes(roles, names):
    lines = "".join(f"- role: {'worker' if role == 'w' else 'control-plane'}\n" for role in roles)
    planned = Planned(kind(f"nodes:\n{lines}"))
    assert planned.nodes == names
    assert sorted(planned.plan.nodes_of(Action.CREATE)) == names


def test_images_of_nodes():
    new, old = (f"kindest/node:v1.{minor}.0@sha256:{'a' * 64}" for minor in (34, 33))
    text = kind(f"nodes: [{{image: '{new}'}}, {{role: worker, image: '{old}'}}, {{role: worker, image: '{new}'}}]")
    record = Planned(text).record
    assert (record.image, [record.image_of(node) for node in record.nodes]) == (new, [new, old, new])
    record = Planned(text, image="mine/node:v1.35.0").record
    assert {record.image_of(node) for node in record.nodes} == {"mine/node:v1.35.0"}


def test_mounts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = """
    nodes:
    - role: control-plane
      extraMounts:
      - {hostPath: /srv/site, containerPath: /site}
      - {hostPath: /srv/more/, containerPath: /more, readOnly: true, selinuxRelabel: false, propagation: None}
      - {hostPath: /dev/vdb1, containerPath: /dev/vdb1, propagation: HostToContainer}
      - {containerPath: /var/lib/kubelet/config.json, hostPath: /srv/pull.json}
      - {hostPath: data, containerPath: /data, selinuxRelabel: true, propagation: Bidirectional}
    - role: worker
    """
    planned = Planned(kind(text))
    assert set(planned.mounts(CP1)) == {
        "/srv/site:/site",
        "/srv/more:/more:ro",
        "/dev/vdb1:/dev/vdb1:rslave",
        "/srv/pull.json:/var/lib/kubelet/config.json",
        f"{tmp_path}/data:/data:Z,rshared",
    }
    assert planned.mounts(W1) == []


def test_ports_and_labels():
    text = """
    nodes:
    - role: control-plane
      extraPortMappings:
      - {containerPort: 80, hostPort: 8081, protocol: TCP}
      - {containerPort: 443, hostPort: 8444, listenAddress: "127.0.0.2", protocol: TCP}
      - {containerPort: 53, hostPort: 5353, listenAddress: "0.0.0.0", protocol: udp}
    - role: worker
      extraPortMappings: [{containerPort: 31000, hostPort: 90}]
      labels: {shelf: top}
    - role: worker
      labels: {shelf: low, release: 1.30, ready: yes}
    """
    planned = Planned(kind(text))
    assert planned.ports() == [
        f"127.0.0.1:90:31000/tcp@{W1}",
        f"0.0.0.0:5353:53/udp@{CP1}",
        f"127.0.0.1:8081:80/tcp@{CP1}",
        f"127.0.0.2:8444:443/tcp@{CP1}",
    ]
    labels = [kubelet(planned, name).get("node-labels") for name in planned.nodes]
    assert labels == [None, "shelf=top", "ready=yes,release=1.30,shelf=low"]


@BOTH
def test_patches_of_single_nodes(version):
    text = """
    nodes:
    - role: control-plane
      labels: {own: label}
      kubeadmConfigPatches:
      - |
        kind: InitConfiguration
        nodeRegistration:
          kubeletExtraArgs:
            node-labels: "first=true"
      - |
        kind: ClusterConfiguration
        apiServer:
            extraArgs:
              enable-admission-plugins: NodeRestriction,AlwaysPullImages
    - role: worker
      kubeadmConfigPatches:
        - |
          kind: JoinConfiguration
          nodeRegistration:
            kubeletExtraArgs:
              register-with-taints: "busy=very:NoSchedule"
    - role: control-plane
      kubeadmConfigPatches:
      - |
        kind: JoinConfiguration
        nodeRegistration:
          kubeletExtraArgs:
            node-labels: "second=true"
    """
    planned = Planned(kind(text), subnet=SUBNET)
    assert planned.named == ""
    # The second control plane is founded with the first, and the first may have to join again.
    for document in ("InitConfiguration", "JoinConfiguration"):
        assert kubelet(planned, CP1, document, version)["node-labels"] == "own=label,first=true"
        assert kubelet(planned, CP2, document, version)["node-labels"] == "second=true"
    assert kubelet(planned, W1, version=version) == {
        "node-ip": "172.30.0.12",
        "provider-id": f"kind://docker/demo/{W1}",
        "register-with-taints": "busy=very:NoSchedule",
    }
    given = planned.documents(CP2, version)["ClusterConfiguration"]["apiServer"]["extraArgs"]
    assert isinstance(given, dict if version < "v1.31" else list)
    assert arguments(given) == {"enable-admission-plugins": "NodeRestriction,AlwaysPullImages"}


def test_auditing():
    text = """
    nodes:
    - role: control-plane
      kubeadmConfigPatches:
      - |
        kind: ClusterConfiguration
        apiServer:
            # where it goes
            extraArgs: {audit-log-path: /var/log/audit/api.log, audit-policy-file: /etc/rules/rules.yaml}
            extraVolumes:
              - {name: rules, hostPath: /etc/rules, mountPath: /etc/rules, readOnly: true, pathType: Directory}
      extraMounts:
      - {hostPath: ./rules.yaml, containerPath: /etc/rules/rules.yaml, readOnly: true}
    """
    planned = Planned(kind(text))
    server = planned.documents()["ClusterConfiguration"]["apiServer"]
    assert arguments(server["extraArgs"])["audit-policy-file"] == "/etc/rules/rules.yaml"
    assert [(volume["name"], volume["readOnly"]) for volume in server["extraVolumes"]] == [("rules", True)]
    assert planned.mounts(CP1) == [f"{Path.cwd()}/rules.yaml:/etc/rules/rules.yaml:ro"]


@BOTH
def test_patches_of_the_cluster(version):
    merge = (
        "{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, evictionHard: {nodefs.available: 2%}}"
    )
    planned = Planned(patch(merge) + "\n" + operations("- {op: add, path: /apiServer/certSANs/-, value: api.test}"))
    found = planned.documents(version=version)
    assert found["KubeletConfiguration"]["evictionHard"] == {
        "nodefs.available": "2%",
        "nodefs.inodesFree": "0%",
        "imagefs.available": "0%",
    }
    assert found["ClusterConfiguration"]["apiServer"]["certSANs"] == ["localhost", "127.0.0.1", LB, "api.test"]
    assert planned.named == ""


def test_containerd_patches():
    text = """
    containerdConfigPatches:
    - |-
      [plugins."io.containerd.grpc.v1.cri".registry]
        config_path = "/etc/mirrors"
    - "version = 3\\nroot = '/never'"
    containerdConfigPatchesJSON6902:
    - '[{"op": "remove", "path": "/plugins/io.containerd.grpc.v1.cri/containerd/discard_unpacked_layers"}]'
    """
    planned = Planned(kind(text))
    result = containerd.patched(CONTAINERD, planned.record.config.cluster)
    cri = {"containerd": {"snapshotter": "overlayfs"}, "registry": {"config_path": "/etc/mirrors"}}
    assert tomlkit.parse(result).unwrap() == {"version": 2, "plugins": {"io.containerd.grpc.v1.cri": cri}}
    # The image's entrypoint looks for this spelling.
    assert 'snapshotter = "overlayfs"' in result
    assert "containerdConfigPatches[1] is for version 3" in planned.named
    with pytest.raises(RefusalError, match=r"containerdConfigPatchesJSON6902\[0\] cannot be applied"):
        containerd.patched("version = 2", planned.record.config.cluster)


def test_mirrors_in_containerds_own_file_switch_its_config_path_off():
    registry = 'plugins."io.containerd.grpc.v1.cri".registry'
    text = kind(f"containerdConfigPatches:\n- |\n  [{registry}.mirrors.'a.test']\n  endpoint = ['http://b.test']")
    result = containerd.patched(
        f"{CONTAINERD}[{registry}]\nconfig_path = '/etc/d'", Planned(text).record.config.cluster
    )
    assert tomlkit.parse(result)["plugins"]["io.containerd.grpc.v1.cri"]["registry"] == {
        "config_path": "",
        "mirrors": {"a.test": {"endpoint": ["http://b.test"]}},
    }
    assert "rules out registries" in refused(text, registries={"local": True})


# Patches


@BOTH
@pytest.mark.parametrize("form", ["{v: 4, profiling: false}", "[{name: v, value: 4}, {name: profiling, value: false}]"])
def test_arguments_merge_by_name_in_either_form_and_become_text(version, form):
    planned = Planned(patch(f"{{kind: ClusterConfiguration, controllerManager: {{extraArgs: {form}}}}}"))
    given = planned.documents(version=version)["ClusterConfiguration"]["controllerManager"]["extraArgs"]
    assert arguments(given) == {"enable-hostpath-provisioner": "true", "v": "4", "profiling": "false"}


def test_null_deletes_and_names_for_the_certificate_only_grow():
    text = """{kind: ClusterConfiguration, metadata: {name: config}, apiServer: {certSANs: [a.test]},
      controllerManager: {extraArgs: {enable-hostpath-provisioner: null}}, clusterName: null}"""
    found = Planned(patch(" ".join(text.split()))).documents()["ClusterConfiguration"]
    assert found["apiServer"]["certSANs"] == ["localhost", "127.0.0.1", LB, "a.test"]
    assert found["controllerManager"]["extraArgs"] == []
    assert not {"metadata", "clusterName"} & found.keys()


@BOTH
def test_operations_find_what_kinds_documents_have_and_run_once(version):
    old = operations("[{op: add, path: /scheduler/extraArgs/v, value: '3'}]")
    new = operations("[{op: add, path: /scheduler/extraArgs/-, value: {name: v, value: '3'}}]", "v1beta4")
    for text in (old, old + new.partition("\n")[2]):
        found = Planned(kind(text)).documents(version=version)["ClusterConfiguration"]
        assert found["scheduler"]["extraArgs"] == ({"v": "3"} if version < "v1.31" else [{"name": "v", "value": "3"}])
        assert not found["apiServer"]["extraArgs"]


def test_a_nodes_patches_come_after_the_clusters_and_operations_after_merges():
    def layer(number):
        merge = f"{{kind: KubeletConfiguration, maxPods: {number}}}"
        copy = f"[{{op: copy, from: /maxPods, path: /seen{number}}}]"
        listed = f"[{{kind: KubeletConfiguration, patch: '{copy}'}}]"
        return f"kubeadmConfigPatchesJSON6902: {listed}", f"kubeadmConfigPatches: ['{merge}']"

    text = "\n".join((f"nodes: [{{{', '.join(layer(2))}}}]", *layer(1)))
    found = Planned(kind(text)).documents()["KubeletConfiguration"]
    assert (found["maxPods"], found["seen1"], found["seen2"]) == (2, 1, 2)


def test_the_first_etcd_manifests_keep_the_patched_arguments():
    planned = Planned(patch("{kind: ClusterConfiguration, etcd: {local: {imageTag: t, extraArgs: {log-level: warn}}}}"))
    local = kubeadm.with_static_members(
        planned.documents()["ClusterConfiguration"], planned.record.nodes, planned.record
    )["etcd"]["local"]
    assert (local["imageTag"], arguments(local["extraArgs"])["log-level"]) == ("t", "warn")


def test_patches_decide_what_is_awaited():
    skipping = "{kind: InitConfiguration, skipPhases: [addon/kube-proxy]}"
    domain = "{kind: ClusterConfiguration, networking: {dnsDomain: k.test}}"
    record = Planned(kind(f"kubeadmConfigPatches: {[skipping, domain]}")).record
    expected = Kind().expectations(record, None, None)
    assert (kubeadm.addons(record), expected.dns, expected.domain) == (["coredns"], False, "k.test")


@pytest.mark.parametrize(
    ("text", "image", "words"),
    [
        (patch("{kind: KubeletConfig}"), None, "kubeadmConfigPatches[0], for KubeletConfig, matches nothing"),
        (patch("{maxPods: 1}"), None, "for no kind, matches nothing"),
        (patch("{kind: InitConfiguration, apiVersion: kubeadm.k8s.io/v1beta2}"), None, "v1beta2 InitConfiguration, m"),
        (patch("{kind: InitConfiguration, apiVersion: kubeadm.k8s.io/v1beta4}"), "n:v1.30.3", "matches nothing."),
        (patch("{kind: InitConfiguration, apiVersion: kubeadm.k8s.io/v1beta4}"), "n:dev", "names no version"),
        (patch("{kind: KubeProxyConfiguration}") + "\nnetworking: {kubeProxyMode: none}", None, "matches nothing"),
        (kind("nodes: [{}, {role: worker, kubeadmConfigPatches: ['kind: InitConfiguration']}]"), None, f"of {W1}, for"),
        (kind("nodes: [{kubeadmConfigPatches: ['kind: JoinConfiguration']}]"), None, f"of {CP1}, for JoinConf"),
        (patch("{kind: ClusterConfiguration, apiserver: {}}"), None, "sets apiserver, which"),
        (patch("{kind: ClusterConfiguration, encryptionAlgorithm: x}"), "n:v1.30.3", "sets encryptionAlgorithm"),
        (patch("{kind: ClusterConfiguration, apiServer: {timeoutForControlPlane: 9m}}"), None, "timeoutForControl"),
        (patch("{kind: InitConfiguration, skipPhases: [etcd]}"), None, "no effect on etcd"),
        (patch("{kind: ClusterConfiguration, etcd: {local: {dataDir: /tmp/e}}}"), None, "moves etcd's dataDir"),
    ],
)
def test_what_does_nothing_is_named(text, image, words):
    assert words in Planned(text, image=image).named


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (kind("nodez: []"), "unknown field nodez. Is it nodes?"),
        (kind("nodes: [{extraMounts: [{hostpath: /a}]}]"), "unknown field nodes[0].extraMounts[0].hostpath"),
        (kind("nodes: {role: worker}"), "nodes must be a list"),
        (kind("nodes: [{role: master}]"), "nodes[0].role: 'master' is not one of control-plane, worker"),
        (kind("nodes: [{role: worker}]"), "at least one must be a control-plane"),
        (kind("nodes: [{extraPortMappings: [{hostPort: 1}]}]"), "extraPortMappings[0]: containerPort is missing"),
        (kind("nodes: [&n {extraPortMappings: [{hostPort: 1, containerPort: 2}]}, *n]"), "both want host port 1"),
        (kind("nodes: [{labels: {node-role.kubernetes.io/worker: ''}}]"), "does not start with the label node-role"),
        (kind("featureGates: {A: maybe}"), "featureGates.A must be true or false"),
        (kind("networking: {podSubnet: 'fd00::/56'}"), "does not fit ipFamily ipv4"),
        (kind("networking: {ipFamily: dual, podSubnet: '10.1.0.0/16,10.2.0.0/16'}"), "one of each family"),
        (kind("networking: {podSubnet: 10.96.0.0/12}"), "overlaps serviceSubnet"),
        (kind("networking: {dnsSearch: [a b]}"), "'a b' is not a domain"),
        (kind("containerdConfigPatches: ['[a']"), "containerdConfigPatches[0]: the patch is not valid TOML at line 1"),
        (patch("- a"), "kubeadmConfigPatches[0]: a patch must be a mapping"),
        (patch("{kind: ClusterConfiguration, controlPlaneEndpoint: x}"), "cannot change controlPlaneEndpoint"),
        (patch("{kind: JoinConfiguration, nodeRegistration: {name: x}}"), "cannot change nodeRegistration.name"),
        (patch("{kind: ClusterConfiguration, apiServer: null}"), "takes away apiServer.certSANs"),
        (patch("{kind: ClusterConfiguration, etcd: {local: [1]}}"), "etcd.local"),
        (patch("{kind: InitConfiguration, skipPhases: 3}"), "skipPhases"),
        (patch("{kind: ClusterConfiguration, apiServer: {extraArgs: [--v=3]}}"), "gives extraArgs something other"),
        (kind(operations("[{op: remove, path: /nowhere}]")), "`remove` fails at /nowhere"),
        (kind(operations("{op: remove}")), "must be a list of operations"),
        (
            kind(
                operations(
                    str(
                        [{"op": "copy", "from": "/networking", "path": f"/networking/c{n}"} for n in range(40)]
                    ).replace("'", '"')
                )
            ),
            "over 4 MiB",
        ),
    ],
)
def test_refusals_name_the_field(text, words):
    assert words in refused(text)


def test_a_bad_name_is_blamed_before_the_nodes_that_carry_it():
    text = kind("name: Café\nnodes: [{extraMounts: [{hostPath: /a, containerPath: /b}]}]")
    assert refused(text, name=None).startswith("The cluster name 'Café' is not valid")


def test_a_mount_of_the_kernels_modules_takes_the_place_of_ours():
    body = {"Env": [], "HostConfig": {"Binds": ["/usr/lib/modules:/lib/modules"]}}
    kind_node.complete_body(body, EngineFacts(), control_plane=False)
    assert body["HostConfig"]["Binds"] == ["/usr/lib/modules:/lib/modules"]


def test_a_learner_that_never_started_is_known_by_its_ipv6_address():
    learner = Member(2, "", (f"https://[{TWIN}]:2380",), learner=True)
    assert Datastore((learner,)).learner_of(observations.new_record().nodes[0]) == learner


# A cluster that exists

RICH = kind("""
featureGates: {A: true}
networking: {ipFamily: dual, dnsSearch: []}
containerdConfigPatches: ['root = "/var/c"']
kubeadmConfigPatches: ['{kind: JoinConfiguration, nodeRegistration: {kubeletExtraArgs: {v: 2}}}']
nodes:
- extraPortMappings: [{containerPort: 80}, {containerPort: 80, hostPort: -1}, {containerPort: 53, protocol: UDP}]
- role: worker
  labels: {a: b}
  extraMounts: [{hostPath: /a, containerPath: /b}]
""")


def test_the_same_file_or_none_changes_nothing_and_chosen_ports_stay():
    first = Planned(RICH)
    assert len({port.host_port for port in first.record.ports} - {0, first.record.api_port}) == 3
    assert Planned(RICH, first.built()).plan.steps == []
    assert Planned(RICH.replace("{v: 2}", "{ v:  2 }"), first.built()).plan.steps == []
    assert observations.cluster(first.built()).steps == []


def test_a_file_that_only_states_defaults_fits_a_cluster_made_without_one():
    text = kind(
        "networking: {ipFamily: ipv4, kubeProxyMode: iptables, podSubnet: 10.244.0.0/16, disableDefaultCNI: no}"
    )
    assert Planned(text, observations.healthy(3, 2)).plan.steps == []


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("A: true", "A: false", "featureGates cannot change"),
        ("dual", "ipv4", "ipFamily cannot change"),
        (", dnsSearch: []", "", "dnsSearch cannot change"),
        ("/var/c", "/var/d", "containerdConfigPatches cannot change"),
        ("v: 2", "v: 3", "kubeadmConfigPatches cannot change"),
        ("a: b", "a: c", f"labels (a) cannot change on the existing node {W1}"),
        ("labels: {a: b}", "image: other", f"image cannot change on the existing node {W1}"),
    ],
)
def test_a_change_that_needs_a_rebuild_is_refused_by_name(old, new, words):
    assert words in refused(RICH.replace(old, new), Planned(RICH).built())


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [("extraMounts: [{hostPath: /a, containerPath: /b}]", "", W1), ("containerPort: 53", "containerPort: 54", CP1)],
)
def test_other_mounts_or_ports_give_their_node_a_new_container(old, new, name):
    assert Planned(RICH.replace(old, new), Planned(RICH).built()).plan.nodes_of(Action.RECREATE) == [name]


def test_later_nodes_inherit_and_may_have_their_own():
    built = Planned(RICH).built()
    grown = Planned(RICH + "- {role: worker, labels: {new: one}}\n", built)
    assert grown.plan.nodes_of(Action.JOIN) == [W2]
    assert (kubelet(grown, W2)["v"], kubelet(grown, W2)["node-labels"]) == ("2", "new=one")
    grown.record = observations.node(built, "extra").record
    assert kubelet(grown, "extra")["v"] == "2"


def test_options_win():
    planned = Planned(RICH.replace("dual", "dual, apiServerPort: 7000"), workers=0, api_port=7001, ports=["81:82"])
    assert (planned.nodes, planned.record.api_port, planned.ports()) == ([CP1], 7001, ["127.0.0.1:81:82/tcp@all"])
    assert f"gives labels to the node {W1}, which the cluster does not have" in planned.named


def test_the_file_that_kind_made_a_cluster_from_changes_nothing_in_it():
    observed = observations.adopted(observations.healthy(1, 1))
    record = observed.record.with_node(CP1, own_ports=(Port(8080, 80, address="0.0.0.0", node=CP1),))
    observed = replace(observed, record=record.with_node(W1, own_mounts=(Mount("/a", "/b"),)))
    text = kind("""
    featureGates: {A: true}
    nodes:
    - extraPortMappings: [{containerPort: 80, hostPort: 8080}]
    - {role: worker, extraMounts: [{hostPath: /a, containerPath: /b}]}
    """)
    planned = Planned(text, observed)
    assert planned.plan.steps == []
    assert "taken to have the config's featureGates" in planned.named
    assert Planned(text, observed, workers=2).record.config.cluster == {"featureGates": {"A": True}}
    assert "ipFamily cannot change" in refused(text + "networking: {ipFamily: dual}", observed)
