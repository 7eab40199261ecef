"""The provider of each distribution on hosts, by the distribution's name."""

from __future__ import annotations

from ...module_utils._hosts.distributions.k3s.controller.provider import K3sProvider
from ...module_utils._hosts.distributions.microk8s.controller.provider import MicroK8sProvider
from ...module_utils._hosts.plan.provider import EngineProvider, Provider

PROVIDERS: dict[str, Provider] = {
    provider.capabilities.name: provider for provider in (K3sProvider(), MicroK8sProvider(), EngineProvider())
}
