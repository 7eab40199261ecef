"""Reading the status of the control plane's and the add-ons' containers from a node's own files.

It needs neither the API, which may be what is down, nor crictl. The kubelet links each run of a container into
/var/log/containers, and names the log after the number of restarts. A process's cgroup names its container and pod.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from .._model.programs import ADD_ONS, STATIC_PODS, Program
from .fatal_lines import fatal_line

NAMESPACES = ("kube-system", "kube-flannel", "calico-system")
# It runs as root, also with BusyBox. Only the logs of runs that have ended are printed. A container's process is
# looked for after its link, or one that starts in between would seem to have ended.
POD_PROGRAMS_SCRIPT = f"""
pods=$(cat /proc/[0-9]*/cgroup 2>/dev/null | grep -oE 'pod[0-9a-f_-]{{32,36}}' | sort -u | tr _ -)
now=$(date +%s)
echo "== booted $(sed -n 's/^btime //p' /proc/stat) $(sed 's/.*) //' /proc/1/stat | cut -d' ' -f20)"
for namespace in {" ".join(NAMESPACES)}; do for name in {" ".join((*STATIC_PODS, *ADD_ONS))}; do
  for link in /var/log/containers/*_"$namespace"_"$name"-*.log; do
    [ -e "$link" ] || continue
    log=$(readlink "$link"); id=${{link##*-}}; uid=${{log##*_}}
    case $pods in *"pod${{uid%%/*}}"*) ;; *) continue ;; esac
    began=$(stat -c %Y "$link")
    if grep -qs "${{id%.log}}" /proc/[0-9]*/cgroup; then
      echo "== running $log $began $now"
    else
      echo "== ended $log $began $(stat -c %Y "$log")"; tail -n 400 "$log" | cut -c 1-4000; echo
    fi
  done
done; done 2>/dev/null
"""
_HEADER = re.compile(r"(running|ended) \S*/([^/_]+)_([^/_]+)_[^/]+/([^/]+)/([0-9]+)\.log ([0-9]+) ([0-9]+)")
_TICKS_PER_SECOND = 100


@dataclass(frozen=True)
class _Run:
    """One run of a container."""

    name: str
    pod: str
    restarts: int
    running: bool
    seconds: int
    log: str


def pod_programs(node: str, output: str) -> list[Program]:
    """Returns the programs that have run in pods since the node booted, from what POD_PROGRAMS_SCRIPT printed."""
    runs: dict[tuple[str, str], list[_Run]] = {}
    for run in sorted(_runs(output), key=lambda run: (run.running, run.restarts)):
        runs.setdefault((run.name, run.pod), []).append(run)
    programs = []
    for (name, pod), own in runs.items():
        ended = next((run for run in reversed(own) if not run.running), None)
        line, seconds = (fatal_line(ended.log, ended=True), ended.seconds) if ended else ("", 0)
        last = own[-1]
        seconds_up = last.seconds if last.running else None
        programs.append(Program(name, node, last.running, last.restarts, line, seconds, pod, seconds_up))
    return programs


def _runs(output: str) -> Iterator[_Run]:
    boot = re.search(r"(?m)^== booted ([0-9]+) ([0-9]+)$", output)
    booted = int(boot[1]) + int(boot[2]) // _TICKS_PER_SECOND if boot else 0
    for part in re.split(r"(?m)^== ", output):
        first, _newline, log = part.partition("\n")
        header = _HEADER.fullmatch(first)
        if header is None:
            continue
        state, namespace, pod, name, restarts, started, last_seen = header.groups()
        if name in (*STATIC_PODS, *ADD_ONS) and (state == "running" or int(started) >= booted):
            seconds = max(0, int(last_seen) - int(started))
            yield _Run(name, f"{namespace}/{pod}", int(restarts), state == "running", seconds, log)
