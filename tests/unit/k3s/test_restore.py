"""A k3s archive is held to the same settings in containers and on hosts."""

from __future__ import annotations

from dataclasses import replace
from types import SimpleNamespace

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.k3s.maintenance import (
    K3sMaintenance,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._k3s import settings
from ansible_collections.evenkeel.kube.plugins.module_utils._model.snapshots import Origin, Snapshot, check_fits
from support.inventories import RULES, Inventory
from support.observations import K3S, healthy, refused

SETTINGS = {
    "cluster-cidr": "10.52.0.0/16",
    "service-cidr": "10.53.0.0/16",
    "cluster-domain": "demo.test",
    "cluster-dns": "10.43.0.53",
    "flannel-backend": "host-gw",
    "secrets-encryption": True,
}


def in_containers(config):
    record = replace(healthy(1, 0, K3S).record, settings=settings.parse(config))
    return K3sMaintenance().fixed_settings(SimpleNamespace(record=record), record.nodes[0], "")


def on_hosts(config):
    return RULES.fixed(Inventory("s1", config=config).fleet())


def restore(archived, target):
    origin = Origin("demo", "k3s", "host", "v1.31.4+k3s1", "etcd", archived)
    check_fits(Snapshot("id", "", origin, {}), replace(origin, fixed=target))


@pytest.mark.parametrize("key", SETTINGS)
@pytest.mark.parametrize("fixed", [in_containers, on_hosts])
def test_a_setting_that_differs_from_the_archives_is_refused_by_name(fixed, key):
    default, changed = fixed({}), fixed({key: SETTINGS[key]})
    restore(changed, changed)
    assert key in refused("archive_mismatch", restore, default, changed)
    assert key in refused("archive_mismatch", restore, changed, default)


@pytest.mark.parametrize(("fixed", "lacking"), [(in_containers, "cluster-dns"), (on_hosts, "flannel-backend")])
def test_an_archive_of_release_0_2_restores_without_the_key_that_it_lacks(fixed, lacking):
    released = {
        "cluster-cidr": "10.42.0.0/16",
        "service-cidr": "10.43.0.0/16",
        "cluster-domain": "cluster.local",
        "cluster-dns": "its default",
        "flannel-backend": "vxlan",
        "secrets-encryption": "false",
    }
    del released[lacking]
    restore(released, fixed({lacking: SETTINGS[lacking]}))
    refused("archive_mismatch", restore, released, fixed({"cluster-domain": "demo.test"}))
