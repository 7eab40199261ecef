"""The rules of each kind of fleet, by name."""

from __future__ import annotations

from ...module_utils._distributions.hosts.k3s.rules import K3sRules
from ...module_utils._distributions.hosts.microk8s.rules import MicroK8sRules
from ...module_utils._plan.fleet.rules import EngineRules, Rules

RULES: dict[str, Rules] = {rules.traits.name: rules for rules in (K3sRules(), MicroK8sRules(), EngineRules())}
