"""The parts of site that tags select. tests/unit/playbooks/test_tags.py runs them on k3s through the playbook."""

from __future__ import annotations

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import RefusalError
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.fleet import assess
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.plan.parts import narrowed, plan_without_nodes
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.preflight.needs import Needs
from support.inventories import Inventory
from support.microk8s_inventories import RULES, completed


@pytest.mark.parametrize(("part", "actions"), [("addons", ["set_addon", "await_ready", "await_dns"]), ("labels", [])])
def test_microk8s_gets_an_addon_only_with_that_tag_and_no_host_joins(part, actions):
    hosts = [narrowed(host, [part]) for host in completed({"addons": {"ingress": True}})]
    plan = plan_without_nodes(assess("c", RULES.capabilities, hosts), Needs(), [part], expects_dns=True)
    assert [step.action.value for step in plan.steps] == actions


def test_a_node_that_joins_gets_its_taints_even_if_labels_are_skipped():
    inventory = Inventory("s1 w1", new="w2").ask("w1 w2", {"taints": ["gpu=yes:NoSchedule"]})
    assert inventory.only("mark") == ["w1 w2"]
    assert inventory.only("mark", parts=("preflight", "nodes")) == ["w2"]


def test_rbac_that_a_control_plane_does_not_enforce_needs_the_nodes():
    hosts = [narrowed(host, ["addons"]) for host in completed({"addons": {"rbac": True}}, rbac=False)]
    with pytest.raises(RefusalError, match="must restart in order to enforce RBAC"):
        plan_without_nodes(assess("c", RULES.capabilities, hosts), Needs(), ["addons"], expects_dns=True)
