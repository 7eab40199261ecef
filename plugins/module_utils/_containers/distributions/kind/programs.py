"""Reading the status of a kind node's services and system pods, and the errors that they ended with."""

from __future__ import annotations

import re
from dataclasses import replace

from ...._core.deadline import Deadline
from ...._core.errors import KubeError
from ...._diagnostics.fatal_lines import fatal_line, quoted
from ...._diagnostics.pod_programs import POD_PROGRAMS_SCRIPT, pod_programs
from ...._model.node import Phase
from ...._model.programs import CONTAINERD, STATIC_PODS, Program
from ...engine.machine import Machine
from ...model.record import ContainerNode
from ..container_program import container_program
from .damage import KUBELET_CONFIG, MANIFESTS

_KUBELET = "kubelet"
_STATUS = f"""
systemctl show {CONTAINERD} {_KUBELET} -p Id -p ActiveState -p Result -p NRestarts
for file in {KUBELET_CONFIG} {" ".join(MANIFESTS.values())}; do
  [ -s "$file" ] || echo "== lacks $file"
done
{POD_PROGRAMS_SCRIPT}
echo '== end'
"""
_JOURNAL = ("journalctl", "--quiet", "--no-pager", "--boot", "--output=cat", "--lines=1000")
# The kubelet repeats what keeps it from starting a pod, at the latest after two minutes.
_RECENT = "--since=-130s"
_CANNOT_START = re.compile(
    r'Could not process manifest file|MountVolume\.SetUp failed|"Error syncing pod.*\\"StartContainer\\"(?!.*BackOff)'
)


def read_programs(machine: Machine, node: ContainerNode, deadline: Deadline) -> list[Program]:
    """Returns containerd, the kubelet and the system's pods, with every static pod that the node ought to run."""
    data = machine.inspect(deadline)
    if data and data["State"]["Status"] == "restarting":
        return [container_program("The entrypoint", machine, data, deadline)]
    output = machine.run(["sh", "-c", _STATUS], deadline, check=False).text
    if not output.endswith("== end\n"):
        raise KubeError(f"{machine.name} did not list its programs.")
    # A node that is joining gets its files one by one.
    lacking = re.findall(r"(?m)^== lacks (.+)", output) if node.phase is Phase.MEMBER else []
    units = [dict(re.findall(r"(?m)^(\w+)=(.*)", part)) for part in output.partition("== ")[0].strip().split("\n\n")]
    services = [_service(machine, unit, lacking, deadline) for unit in units if "Id" in unit]
    pods = pod_programs(machine.name, output)
    ran = {program.name for program in pods}
    absent = [Program(name, machine.name, running=False) for name in STATIC_PODS if name not in ran]
    if not (node.is_control_plane and absent):
        return [*services, *pods]
    if any(service.name == _KUBELET and service.running for service in services):
        log = machine.run([*_JOURNAL, _RECENT, f"--unit={_KUBELET}"], deadline, check=False).text
        absent = [_with_reason(program, lacking, log) for program in absent]
    return [*services, *pods, *absent]


def _service(machine: Machine, unit: dict[str, str], lacking: list[str], deadline: Deadline) -> Program:
    name, running = unit["Id"].removesuffix(".service"), unit["ActiveState"] == "active"
    restarts, line = int(unit.get("NRestarts") or 0), ""
    if not running and unit["ActiveState"] != "activating" and unit.get("Result", "success") == "success":
        # It was stopped or never started, so its log tells of trouble that is over.
        if name == _KUBELET and KUBELET_CONFIG in lacking:
            line = f"{KUBELET_CONFIG} is missing or empty"
        return Program(name, machine.name, running=False, fatal_line=line)
    if restarts or unit.get("Result", "success") != "success":
        line = fatal_line(machine.run([*_JOURNAL, f"--unit={name}"], deadline, check=False).text)
    return Program(name, machine.name, running, restarts, line)


def _with_reason(program: Program, lacking: list[str], kubelet_log: str) -> Program:
    """Adds why the kubelet has not started a static pod, if that is more than slowness."""
    manifest = MANIFESTS[program.name]
    if manifest in lacking:
        return replace(program, fatal_line=f"{manifest} is missing or empty")
    about = (manifest, f"{program.name}-{program.node}")
    said = [line for line in kubelet_log.splitlines() if _CANNOT_START.search(line) and any(w in line for w in about)]
    explained = replace(program, fatal_line=quoted(said[-1]) if said else "")
    return explained if explained.has_own_fault else program
