"""The files that a fleet adds to the diagnostics archive."""

from __future__ import annotations

from ansible_collections.evenkeel.kube.plugins.module_utils._diagnostics.evidence import Evidence, folder_of
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.agent.evidence import add_facts
from support.inventories import Inventory


def test_the_archive_keeps_its_keys_whatever_the_fields_are_called():
    evidence, fleet = Evidence(), Inventory("s1").fleet()
    add_facts(evidence, fleet)
    assert set(evidence.files["datastore.json"]) == {"members", "alarms", "estranged", "type", "quorum"}
    host = evidence.files[f"{folder_of(fleet.hosts[0].name)}host.json"]
    assert set(host) == {"survey", "installation", "rival"}
    assert host["installation"]["authority"] == fleet.ca_digest
    assert "ca_digest" not in host["installation"]
