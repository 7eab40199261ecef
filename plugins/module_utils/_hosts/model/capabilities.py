"""The ways in which distributions on hosts differ, as far as a plan depends on them."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class FleetCapabilities:
    """What the planners need to know about a distribution on hosts."""

    name: str
    api_port: int
    workers_join_together: bool
    # Whether a channel must first be turned into one version for all hosts.
    resolves_version: bool
    # False for hosts that only run a container engine.
    makes_nodes: bool = True
    # Whether a worker has the cluster's token, with which it fetches its certificates anew at each start.
    workers_keep_token: bool = False
    # Whether a node that has moved may not start until its Node has the new address.
    needs_readdressing: bool = False
    # One of DATA_FOLDERS in system_facts.py.
    data_folder: str = "/var/lib"
    # The add-ons that each control plane has for itself, and those of them whose change stops the node for a while.
    node_addons: tuple[str, ...] = ()
    stopping_addons: tuple[str, ...] = ()
