"""Reaching the containerd in a node's container."""

from __future__ import annotations

from ..._kube.containerd import Containerd
from .machine import Machine

# In the images of kind and of k3s alike, ctr finds its socket by itself.
_CTR = ("ctr", "--namespace=k8s.io")


def containerd_of(machine: Machine, snapshotter: str = "") -> Containerd:
    return Containerd(
        machine.name,
        machine.engine.facts.architecture,
        lambda words, deadline: machine.run([*_CTR, *words], deadline),
        lambda words, deadline, blocks: machine.feed([*_CTR, *words], deadline, blocks),
        lambda words, deadline, sink: machine.run([*_CTR, *words], deadline, sink=sink),
        snapshotter,
    )
