"""A CoreDNS on another port and with other ConfigMaps than a distribution gives it."""

from __future__ import annotations

import json

from support import modules

SYSTEM = "--namespace=kube-system"
COREFILE = """\
.:1053 {
    health
    ready
    kubernetes cluster.local
    hosts {
        192.0.2.200 theirs.sibling.example.test
        fallthrough
    }
    forward . /etc/resolv.conf {
        except hidden.sibling.example.test
    }
    reload 2s 1s
    import custom/*.override
}
import custom/*.server
"""
CUSTOM = {
    "app.override": "rewrite name regex (.+)[.]app[.]test outside.example.test\n",
    "base.override": 'template IN A wild.test {\n  answer "{{ .Name }} 60 IN A 203.0.113.1"\n}\n',
    "letters.override": "rewrite name regex ^[[:alpha:]]+[.]letters[.]test outside.example.test\n",
    "office.server": 'office.test:1053 {\n  template IN A {\n    answer "{{ .Name }} 60 IN A 203.0.113.8"\n  }\n}\n',
}


def install(cluster, corefile, name):
    for suffix, data in (("", {"Corefile": corefile}), ("-custom", CUSTOM)):
        metadata = {"name": name + suffix, "namespace": "kube-system"}
        cluster.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
    volumes = [{"name": "main", "configMap": {"name": name}}, {"name": "more", "configMap": {"name": f"{name}-custom"}}]
    mounts = [{"name": "main", "mountPath": "/etc/coredns"}, {"name": "more", "mountPath": "/etc/coredns/custom"}]
    ports = [{"name": kind.lower(), "port": 53, "protocol": kind, "targetPort": 1053} for kind in ("UDP", "TCP")]
    pod = {"/spec/template/spec/volumes": volumes, "/spec/template/spec/containers/0/volumeMounts": mounts}
    for target, values in (("service/kube-dns", {"/spec/ports": ports}), ("deployment/coredns", pod)):
        patch = [{"op": "replace", "path": path, "value": value} for path, value in values.items()]
        cluster.kubectl(SYSTEM, "patch", target, "--type=json", "--patch", json.dumps(patch))
    cluster.kubectl(SYSTEM, "rollout", "status", "deployment/coredns", "--timeout=100s")


def custom_keys(cluster, name):
    return cluster.get(SYSTEM, "configmap", f"{name}-custom")["data"]


def check_other_layout(cluster, coredns_hosts):
    """`coredns_hosts` runs the module on the cluster and returns its result, also a failed one."""
    install(cluster, COREFILE, "other-dns")

    for name, said in (("db.app.test", "app.override of other-dns-custom"), ("db.letters.test", "was undone")):
        result = coredns_hosts(hosts={name: "192.0.2.77"})
        assert (modules.codes(result), result["changed"]) == ({"record_shadowed"}, False), result
        assert said in result["msg"]
        assert custom_keys(cluster, "other-dns") == CUSTOM

    assert coredns_hosts(hosts={"a.example.com": "192.0.2.1"}).get("msg") is None
    assert set(custom_keys(cluster, "other-dns")) == {*CUSTOM, "evenkeel.override"}
    modules.succeed("coredns_hosts", kubeconfig=str(cluster.kubeconfig), hosts={"db.wild.test": "192.0.2.77"})
    answers = cluster.resolve("a.example.com", "db.wild.test", "other.wild.test")
    assert answers == [["192.0.2.1"], ["192.0.2.77"], ["203.0.113.1"]]


def check_whole_blocks(cluster):
    """This Corefile has no `reload` either, so even a task that does not wait must replace the pods."""
    install(cluster, COREFILE.replace("    reload 2s 1s\n    import custom/*.override\n", ""), "blocks")
    modules.refuse("coredns_hosts", "zone_taken", cluster=cluster.name, hosts={"reg.office.test": "192.0.2.10"})

    modules.cycle("coredns_hosts", cluster=cluster.name, hosts={"sibling.example.test": "192.0.2.1"}, wait=False)

    assert "evenkeel.server" in custom_keys(cluster, "blocks")
    names = [f"{child}sibling.example.test" for child in ("", "kid.", "theirs.", "hidden.")]
    assert cluster.resolve(*names) == [["192.0.2.1"], ["192.0.2.11"], ["192.0.2.200"], []]
