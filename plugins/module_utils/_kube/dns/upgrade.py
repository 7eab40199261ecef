"""Keeping host records through kubeadm's upgrade, whose migration of a Corefile drops the comments that mark them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from ..._core.deadline import Deadline
from ..api import Kube
from .coredns import CONFIG_MAPS, CoreDns
from .matching import zone_of
from .records import DnsConfig, pattern_of

# In the cluster, so that the next run finds it if this one is killed.
_COPY = "evenkeel-corefile-before-upgrade"
_RULE = r'(?m)^\s*template IN (?:A|AAAA) {0} \{{\s+match "?{1}"?\s+(?:answer .*\s+)*fallthrough\s+\}}[ \t]*\n'


@contextmanager
def keeping_records(api: Callable[[], Kube], deadline: Deadline) -> Iterator[None]:
    """Saves the Corefile before the block runs, and afterwards puts back the records that it has lost."""
    kube = api()
    corefile = (kube.get(f"{CONFIG_MAPS}/coredns", deadline) or {}).get("data", {}).get("Corefile")
    if corefile:
        kube.create(CONFIG_MAPS, {"metadata": {"name": _COPY}, "data": {"Corefile": corefile}}, deadline)
    yield
    kube = api()
    copy = kube.get(f"{CONFIG_MAPS}/{_COPY}", deadline)
    if copy:
        CoreDns(kube).edit(lambda config: with_lost_records(config, copy["data"]["Corefile"]), deadline)
        kube.delete(f"{CONFIG_MAPS}/{_COPY}", deadline)


def with_lost_records(config: DnsConfig, before: str) -> DnsConfig:
    """Returns the configuration with the records of the Corefile `before` that have lost their markers."""
    lost = {name: addresses for name, addresses in DnsConfig(before).records.items() if name not in config.records}
    if not lost:
        return config
    text = config.corefile
    for name in lost:
        text = re.sub(_RULE.format(re.escape(zone_of(name)), re.escape(pattern_of(name))), "", text)
    return replace(config, corefile=text).with_records({**lost, **config.records})
