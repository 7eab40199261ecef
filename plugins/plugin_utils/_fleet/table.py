"""The rules of each kind of fleet, by name."""

from __future__ import annotations

from ...module_utils._hosts.distributions.k3s.provider import K3sProvider
from ...module_utils._hosts.distributions.microk8s.provider import MicroK8sProvider
from ...module_utils._hosts.plan.provider import EngineProvider, Provider

RULES: dict[str, Provider] = {
    rules.capabilities.name: rules for rules in (K3sProvider(), MicroK8sProvider(), EngineProvider())
}
