"""Planning upgrades and the renewal of certificates."""

from __future__ import annotations

import base64
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from pathlib import PurePosixPath

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.table import DEFAULT
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.engine.recreate import own_files
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.spec import Upgrade
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.observe import health
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.spec.resolver import upgrade_for
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.dns.records import DnsConfig
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.dns.upgrade import with_lost_records
from ansible_collections.evenkeel.kube.plugins.module_utils._model.certificates import Certificate, parse_certificate
from ansible_collections.evenkeel.kube.plugins.module_utils._model.labels import LabelsAndTaints
from ansible_collections.evenkeel.kube.plugins.module_utils._model.versions import check_upgrade
from support.observations import (
    A0,
    CP1,
    CP2,
    CP3,
    IMAGE,
    K3S,
    S0,
    S2,
    W1,
    W2,
    W3,
    cluster,
    down,
    healthy,
    refused,
    wanted,
    waves,
    with_kube_node,
    with_record,
)

NEW = "docker.io/kindest/node:v1.32.2"
DAY = 24 * 3600


def upgrade(observed, state="started", image=NEW, batch=1, **options):
    return cluster(observed, state, upgrade=Upgrade(image, batch, "/before"), **options)


def test_an_upgrade_takes_a_snapshot_then_control_planes_alone_then_workers_in_batches():
    plan = upgrade(healthy(3, 3), batch=2)
    assert waves(plan)[:9] == [
        ("snapshot", "/before"),
        ("begin_upgrade", NEW),
        ("stage", NEW),
        ("drain", CP2),
        ("hand_over", CP2),
        ("upgrade", CP2),
        ("await_ready", CP2),
        ("await_datastore", CP2),
        ("confirm_upgrade", CP2),
    ]
    assert [wave[1:] for wave in waves(plan, "upgrade")] == [(CP2,), (CP3,), (CP1,), (W1, W2), (W3,)]
    assert [wave[0] for wave in waves(plan)[-2:]] == ["finish_upgrade", "await_ready"]


def test_the_next_run_goes_on_with_the_node_that_failed_and_takes_no_second_snapshot():
    observed = with_record(healthy(3, 1), image=NEW, upgrading_to=NEW, upgraded=(CP1,))
    plan = upgrade(
        with_kube_node(
            observed,
            CP3,
            not_ready="its kubelet is silent",
            labels_and_taints=LabelsAndTaints(cordoned=True, our_cordon=True),
        )
    )
    assert waves(plan, "snapshot", "begin_upgrade", "upgrade") == [("upgrade", CP3), ("upgrade", CP2), ("upgrade", W1)]
    assert [problem.code for problem in health.problems(observed)] == ["unfinished"]


@pytest.mark.parametrize(
    ("options", "unfinished", "target"),
    [
        ({}, "", ""),
        ({"version": "1.31"}, "", ""),
        ({"image": "kindest/node:v1.31.4"}, "", ""),
        ({"image": NEW}, "", NEW),
        ({"version": "1.32"}, "", DEFAULT.image_for("1.32")),
        ({}, NEW, NEW),
        ({"image": IMAGE}, NEW, IMAGE),
    ],
)
def test_only_another_image_or_version_begins_an_upgrade(options, unfinished, target):
    record = replace(healthy().record, upgrading_to=unfinished)
    assert upgrade_for(wanted(**options), record, DEFAULT).image == target


def test_a_stopped_cluster_is_started_and_awaited_first_or_left_alone():
    actions = [wave[0] for wave in waves(upgrade(down(healthy())))]
    assert actions[:4] == ["start", "await_datastore", "await_ready", "snapshot"]
    assert "drain" not in actions
    refused("cluster_stopped", upgrade, down(healthy()), "present")
    refused("cluster_stopped", upgrade, healthy(), "stopped")


def test_an_upgrade_is_refused_while_a_node_is_sick():
    refused("node_not_ready", upgrade, with_kube_node(healthy(1, 1), W1, not_ready="its disk is full"))


def test_the_image_itself_outweighs_its_tag():
    refused("downgrade", upgrade, healthy(), image="kindest/node:v1.30.0")
    seen = replace(healthy(), versions={CP1: "v1.31.4"}, target_version="v1.33.0")
    assert "Upgrade to 1.32 first" in refused("skipped_minor", upgrade, seen, image="mine:latest")


@pytest.mark.parametrize(
    ("running", "target", "code"),
    [
        (["v1.31.4"], "v1.31.3", "downgrade"),
        (["v1.31.4+k3s2"], "v1.31.4-k3s1", "downgrade"),
        (["v1.9.0"], "v1.11.0", "skipped_minor"),
        (["v1.30.3", "v1.31.4"], "v1.32.0", "skipped_minor"),
        (["v1.30.3", "v1.31.4"], "v1.30.9", "downgrade"),
        (["v1.31.4"], "v2.0.0", "skipped_minor"),
        (["v1.30.3", "v1.31.4"], "v1.31.4", None),
        (["v1.31.4"], "1.31/stable", None),
    ],
)
def test_versions_go_up_by_one_minor_at_most(running, target, code):
    if code:
        refused(code, check_upgrade, dict(enumerate(running)), target)
    else:
        check_upgrade(dict(enumerate(running)), target)


def on_etcd(etcd, running, target):
    seen = healthy(3)
    store = replace(seen.datastore, members=tuple(replace(m, version=etcd) for m in seen.datastore.members))
    return replace(seen, datastore=store, versions={CP1: running}, target_version=target)


def test_kind_gets_etcd_3_7_only_from_3_6_11_unless_the_risk_is_accepted():
    behind = on_etcd("3.6.8", "v1.36.1", "v1.37.0")
    assert "etcd 3.6.11 or later" in refused("etcd_too_old", upgrade, behind)
    assert waves(cluster(behind, upgrade=Upgrade(NEW, checks_etcd=False)), "upgrade")
    assert waves(upgrade(on_etcd("3.6.11", "v1.36.4", "v1.37.0")), "upgrade")


def test_kind_is_not_held_to_an_etcd_3_5_that_kubeadm_never_had():
    assert waves(upgrade(on_etcd("3.5.24", "v1.33.7", "v1.34.3")), "upgrade")


def test_k3s_has_nothing_to_stage():
    assert waves(upgrade(healthy(1, 1, K3S)), "stage", "upgrade") == [("upgrade", S0), ("upgrade", A0)]


def test_a_successor_that_has_the_volumes_gets_the_name_before_anything_is_healed():
    observed = healthy(1, 0, K3S)
    containers = {name.replace(S0, f"{S0}-evenkeel-next"): found for name, found in observed.containers.items()}
    assert waves(cluster(replace(observed, containers=containers))) == [("take_name", S0)]


def test_a_successor_gets_the_added_files_and_nothing_that_is_mounted():
    added = [
        "/etc/rancher",
        "/etc/rancher/k3s",
        "/etc/rancher/k3s/mine",
        "/etc/rancher/node",
        "/etc/rancher/node/password",
    ]
    found = own_files(list(map(PurePosixPath, (*added, "/bin/new"))), [PurePosixPath("/etc/rancher/k3s/mine")])
    assert list(map(str, found)) == ["/bin/new", "/etc/rancher/node"]


def test_records_outlast_a_migration_that_drops_comments_and_indents_anew():
    records = {"a.test": ("192.0.2.1", "2001:db8::1"), "b.test": ("192.0.2.2",)}
    before = DnsConfig(".:53 {\n    errors\n    forward . /etc/resolv.conf\n}\n").with_records(records)
    lines = [f"    {line.strip()}" for line in before.corefile.splitlines() if "#" not in line]
    migrated = DnsConfig("\n".join(lines).replace("errors", "errors\n    ready") + "\n")

    after = with_lost_records(migrated, before.corefile)

    assert after.records == records
    assert "ready" in after.corefile
    assert after.corefile.count("template IN") == before.corefile.count("template IN")
    assert with_lost_records(before, before.corefile) == before


def lasting(observed, days, *names, life=365, **options):
    end = observed.engine.now + days * DAY
    found = dict.fromkeys(names, (Certificate("leaf", end - life * DAY, end, **options),))
    return replace(observed, certificates=found, held_kubeconfigs=("/config",))


@pytest.mark.parametrize(
    ("days", "options", "codes"),
    [
        (31, {}, []),
        (29, {}, ["certificate_expiring"]),
        (-1, {}, ["certificate_expired"]),
        (2, {"life": 3}, []),
        (0.9, {"life": 3}, ["certificate_expiring"]),
        (0.9, {"life": 3, "rotates": True}, []),
        (-1, {"is_ca": True}, ["authority_expired"]),
    ],
)
def test_leaves_are_renewed_near_their_end(days, options, codes):
    observed = lasting(healthy(), days, CP1, **options)
    assert [problem.code for problem in health.problems(observed)] == codes
    assert cluster(observed).changes == any(code.startswith("certificate") for code in codes)


def test_a_serving_cluster_renews_one_control_plane_at_a_time():
    assert waves(cluster(lasting(healthy(2, 2), 5, CP1, CP2, W1, W2)))[:5] == [
        ("renew", CP2),
        ("await_datastore", CP2),
        ("renew", CP1),
        ("await_datastore", CP1),
        ("renew", W1, W2),
    ]


def test_a_stopped_cluster_renews_all_at_once_before_it_waits():
    observed = lasting(down(healthy(2, 1)), -1, CP1, CP2, W1)
    assert waves(cluster(observed))[1:3] == [("renew", CP1, CP2, W1), ("await_datastore", CP1, CP2)]
    assert not cluster(observed, "present").changes


def test_k3s_renews_by_restarting_one_at_a_time():
    plan = cluster(lasting(healthy(3, 0, K3S), 5, S0, S2))
    assert waves(plan, "stop", "renew", "write_kubeconfig") == [
        ("stop", S2),
        ("stop", S0),
        ("write_kubeconfig", "/config"),
    ]


@pytest.mark.parametrize("year", [2031, 2049, 2050, 2126])
def test_validity_is_read_from_a_file_or_a_kubeconfig(year):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=leaf")
    end = datetime(year, 3, 4, 5, 6, 7, tzinfo=timezone.utc)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, end - timedelta(days=400), end)
    pem = builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    expected = Certificate("leaf", end.timestamp() - 400 * DAY, end.timestamp())
    assert parse_certificate("leaf", pem.decode()) == expected
    assert parse_certificate("leaf", f"client-certificate-data: {base64.b64encode(pem).decode()}\n") == expected
    assert parse_certificate("leaf", pem.decode()[:200]) is None
    # A week's certificate from an old authority, whose beginning it shares, is not due when it is new.
    issued = end.timestamp() - 7 * DAY
    fresh = parse_certificate("leaf", pem.decode(), written=issued)
    assert (fresh.is_due(issued + DAY), fresh.is_due(issued + 5 * DAY)) == (False, True)
    assert parse_certificate("leaf", pem.decode(), written=end.timestamp() + 9 * DAY).is_due(end.timestamp() + 1)
