"""The files that a fleet adds to the diagnostics archive."""

from __future__ import annotations

from dataclasses import replace

from ansible_collections.evenkeel.kube.plugins.module_utils._diagnostics.evidence import Evidence, folder_of
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.agent.evidence import add_facts
from ansible_collections.evenkeel.kube.plugins.module_utils._model.certificates import Certificate
from support.inventories import Inventory


def test_the_archive_keeps_its_keys_whatever_the_fields_are_called():
    evidence, fleet = Evidence(), Inventory("s1").fleet()
    (own,) = fleet.hosts
    installation = replace(own.installation, certificates=(Certificate("ca", 1, 2, is_ca=True),))
    add_facts(evidence, replace(fleet, hosts=(replace(own, facts=replace(own.facts, installation=installation)),)))
    assert set(evidence.files["datastore.json"]) == {"members", "alarms", "estranged", "type", "quorum"}
    host = evidence.files[f"{folder_of(own.name)}host.json"]
    assert set(host) == {"survey", "installation", "rival"}
    assert host["installation"]["authority"] == fleet.ca_digest
    assert "ca_digest" not in host["installation"]
    (certificate,) = host["installation"]["certificates"]
    assert certificate == {"name": "ca", "begins": 1, "expires": 2, "authority": True, "rotates": False}
