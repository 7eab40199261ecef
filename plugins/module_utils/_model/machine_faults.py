"""The faults of a machine that make programs crash, such as a full disk, and the lines by which they are known."""

from __future__ import annotations

import re
from dataclasses import dataclass

FREE_DISK = "Free space where the node keeps its data, then start it again."
FREE_MEMORY = "Free memory, give the machine or the engine's VM more, or run fewer nodes."
RAISE_INSTANCES = "Run `sysctl fs.inotify.max_user_instances={}` on its machine; keep it in /etc/sysctl.d."


@dataclass(frozen=True)
class LogPattern:
    """A pattern in a node's logs, and the problem that it points to."""

    code: str
    pattern: str
    says: str
    # {start} is how to have the collection start and mend this kind of cluster.
    remedy: str
    # Whether it is worth a warning on a node that works, where it may well come back.
    recurs: bool = False


MACHINE_FAULTS = (
    LogPattern(
        "inotify_instances",
        r"(?:inotify|[Ww]atcher|allocate (?:directory watch|manager object))[^\n]{0,120}[Tt]oo many open files"
        # kube-proxy does not say that it was its watch of a file that failed.
        r"|failed complete: too many open files",
        "ran out of inotify instances",
        RAISE_INSTANCES.format(1024),
        recurs=True,
    ),
    LogPattern(
        "inotify_watches",
        r"inotify[^\n]{0,300}[Nn]o space left on device|inotify watch limit reached",
        "ran out of inotify watches",
        "Run `sysctl fs.inotify.max_user_watches=524288` on its machine; keep it in /etc/sysctl.d.",
        recurs=True,
    ),
    LogPattern("disk_full", r"(?m)^(?![^\n]*inotify)[^\n]*o space left on device", "ran out of disk", FREE_DISK, True),
    LogPattern(
        "out_of_memory",
        r"Out of memory: Kill|killed by the OOM killer|runtime: out of memory|System OOM encountered",
        "ran out of memory",
        FREE_MEMORY,
        recurs=True,
    ),
    LogPattern(
        "clock_skew",
        r"certificate has expired or is not yet valid: current time \S+ is before",
        "met a certificate from the future",
        "Set the machine's clock, and keep it synchronised.",
    ),
    LogPattern(
        "module_not_loaded",
        r"/proc/sys/net/netfilter/nf_conntrack_\w+: no such file",
        "lacked the kernel module nf_conntrack",
        "Run `modprobe nf_conntrack` on its machine, and list it in /etc/modules-load.d. {start}",
    ),
)


def fault_in(line: str) -> LogPattern | None:
    """Returns the fault of the machine that a program's fatal line shows, if it shows one."""
    return next((fault for fault in MACHINE_FAULTS if re.search(fault.pattern, line)), None)
