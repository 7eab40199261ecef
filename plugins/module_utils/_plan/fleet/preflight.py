"""Judging whether hosts can carry a cluster, and what they must be given first."""

from __future__ import annotations

from .preflight_checks import problems
from .preflight_needs import Candidate, Needs, PortNeed
from .preflight_probes import Probes, probes
from .preflight_setup import Setup, setups

__all__ = ["Candidate", "Needs", "PortNeed", "Probes", "Setup", "probes", "problems", "setups"]
