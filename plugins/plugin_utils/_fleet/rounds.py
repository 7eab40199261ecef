"""A run on hosts, as rounds: observe, plan each cluster and run its steps, until nothing is left or something fails."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from ...module_utils._core.codec import decode
from ...module_utils._locking.leases import Tell
from ...module_utils._model.actions import Action
from ...module_utils._model.node import Role
from . import controller_lock
from .cluster_inventory import ClusterInventory, find_clusters
from .cluster_round import ClusterRound, observing
from .dispatch import Dispatch, Wave
from .host_variables import load_variables
from .journal import Journal
from .report import read_failures
from .run_directory import RunDirectory
from .table import PROVIDERS


@dataclass(frozen=True)
class _State:
    clusters: tuple[ClusterInventory, ...]
    round: int
    # Of the clusters that are not finished.
    journals: Mapping[str, Journal]


def begin(
    distribution: str,
    play: Sequence[str],
    listed: Mapping[str, Role],
    cluster_key: Callable[[str], str],
    lock: Callable[[Sequence[ClusterInventory]], None],
) -> dict[str, Any]:
    """Finds and locks the play's clusters. Returns the run's name, and the wave that observes every host."""
    run_directory, makes_nodes = RunDirectory.unnamed().renamed(), PROVIDERS[distribution].capabilities.makes_nodes
    variables = load_variables(run_directory, play)
    clusters = find_clusters(distribution, variables, listed if makes_nodes else {}, cluster_key)
    lock(clusters if makes_nodes else ())
    run_directory.put("state", _State(tuple(clusters), 0, {cluster.name: Journal() for cluster in clusters}))
    waves = [
        Dispatch(run_directory, cluster.name).issue(cluster, [observing(cluster, variables, cluster.roles)], 0)
        for cluster in clusters
    ]
    return {"run": run_directory.name, "waves": _side_by_side(waves)}


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """A plan makes many objects and no cycles, and each collection would walk through all of Ansible's too."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@_without_garbage_collection()
def advance(run_directory: RunDirectory, tell: Tell = str, *, check_mode: bool) -> dict[str, Any]:
    """Returns the waves of the next round. If there are none, every cluster has its report, and some may fail."""
    state = decode(_State, run_directory.get("state"))
    active = [
        ClusterRound(run_directory, cluster, state.journals[cluster.name], state.round, check_mode=check_mode)
        for cluster in state.clusters
        if cluster.name in state.journals
    ]
    journals, issued, pauses = {}, [], []
    for own in active:
        waves = own.advance([other.fleet for other in active if other is not own], tell)
        if waves:
            journals[own.fleet.name] = own.journal
            issued.append(waves)
            pauses.append(own.pause)
    run_directory.put("state", _State(state.clusters, state.round + 1, journals))
    if not journals:
        controller_lock.release()
    elif min(pauses):
        time.sleep(min(pauses))
    failures = read_failures(run_directory, () if journals else state.clusters)
    return {"run": run_directory.name, "waves": _side_by_side(issued), **failures}


def _side_by_side(clusters: Sequence[Sequence[Wave]]) -> list[dict[str, Any]]:
    """Merges the clusters' waves, so that each wave of the run has one wave of every cluster."""
    merged = []
    for parts in zip_longest(*clusters, fillvalue={}):
        steps = {host: own for part in parts for host, own in part.items()}
        actions = dict.fromkeys(Action(step["action"]).progress_name for own in steps.values() for step in own)
        merged.append({"title": ", ".join(actions).replace("_", " ").capitalize(), "steps": steps})
    return merged
