"""Each module's RETURN describes the results that the reporting code builds, for containers and for hosts."""

from __future__ import annotations

import json
from dataclasses import asdict, replace

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers import report as containers_report
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.spec.registries_option import parse_registries
from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import Problem
from ansible_collections.evenkeel.kube.plugins.module_utils._diagnostics import archive
from ansible_collections.evenkeel.kube.plugins.module_utils._diagnostics.evidence import Evidence, Gap
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts import report as hosts_report
from ansible_collections.evenkeel.kube.plugins.module_utils._model.certificates import Certificate
from ansible_collections.evenkeel.kube.plugins.module_utils._model.snapshots import Origin, Snapshot
from support import inventories, observations, returns
from support.returns import differences

CERTIFICATES = (Certificate("apiserver", 0, 10**9), Certificate("ca", 0, 10**9, is_ca=True))
PROBLEM = Problem("limit_too_low", "It is low.", "Raise it.", "s1", found=128, needed="512")


def in_containers():
    observed = observations.healthy(3, 1, registries=parse_registries({"local": True}))
    observed = replace(observed, certificates={observations.CP1: CERTIFICATES})
    return containers_report.cluster("demo", "kind", observed, [])


def absent():
    return containers_report.cluster("demo", None, observations.NOTHING, [])


def on_hosts():
    inventory = inventories.Inventory("s1 s2 s3 w1 w2").change("s1", "installation", certificates=CERTIFICATES)
    return hosts_report.describe(inventory.unlist("w2").fleet(), [], "https://198.18.0.1:6443")


def result(**fields):
    """Return a result as it is after its way through JSON."""
    return json.loads(json.dumps({"changed": False, "steps": [], "problems": [asdict(PROBLEM)], **fields}))


def test_the_sample_cluster_leaves_no_nested_field_unchecked():
    cluster = in_containers()
    assert all((cluster["registry"], cluster["nodes"], cluster["certificates"], cluster["datastore"]["members"]))


@pytest.mark.parametrize("module", ["cluster", "cluster_info", "coredns_hosts", "etcd_member", "node", "snapshot"])
@pytest.mark.parametrize("cluster", [in_containers, absent, on_hosts])
def test_a_cluster_is_documented(module, cluster):
    assert differences(module, result(cluster=cluster())) == []


@pytest.mark.parametrize("build", [in_containers, on_hosts])
def test_the_parts_of_a_cluster_that_modules_return_alone_are_documented(build):
    cluster = build()
    store = cluster["datastore"]
    assert differences("node", result(node=cluster["nodes"][-1])) == []
    assert differences("etcd_member", result(datastore=store, member=store["members"][0])) == []
    assert differences("cluster_info", result(clusters=[{**cluster, "problems": [asdict(PROBLEM)]}])) == []


@pytest.mark.parametrize("cluster", [in_containers, on_hosts])
def test_a_redacted_diagnosis_is_documented(cluster):
    evidence = Evidence(missing=[Gap("nodes/", None, "Time ran out.")], truncated=["events.json"])
    diagnosis = archive.conclude(archive.Findings(cluster(), [], evidence, ""), Deadline(30))
    assert diagnosis.summary["missing"]
    assert differences("diagnostics", result(**diagnosis.summary)) == []


def test_a_snapshot_is_documented():
    origin = Origin("demo", "kind", "container", "v1.31.4", "etcd")
    snapshot = Snapshot("9f2c", "2026-03-01T12:00:00Z", origin, {"etcd.db": 4096})
    assert differences("snapshot", result(snapshot=snapshot.described("/demo.tar.gz"))) == []


def test_the_sample_in_the_documentation_is_complete():
    sample = returns.documented("cluster")["cluster"]["sample"]
    assert differences("cluster", result(cluster=sample)) == []


@pytest.mark.parametrize("module", sorted(path.stem for path in returns.MODULES.glob("[a-z]*.py")))
def test_every_documented_dict_has_its_fields_described(module):
    def undescribed(fields, path):
        for name, (owner, entry) in fields.items():
            if "dict" in (entry["type"], entry.get("elements")):
                inner = returns.fields_of(owner, entry)
                yield from undescribed(inner, f"{path}.{name}") if inner else [f"{path}.{name}"]

    fields = {name: (module, entry) for name, entry in returns.documented(module).items()}
    assert set(undescribed(fields, module)) <= returns.FREE_FORM


def test_an_unknown_field_a_missing_one_and_a_wrong_type_are_caught():
    cluster = in_containers()
    cluster["datastore"]["members"][1]["term"] = 2
    del cluster["registry"]["host"]
    cluster["certificates"][0]["days_left"] = True
    assert differences("node", result(cluster=cluster, extra=1)) == [
        "node.cluster.certificates[].days_left is bool, not int",
        "node.cluster.datastore.members[].term is not documented",
        "node.cluster.registry.host is missing",
        "node.extra is not documented",
    ]
