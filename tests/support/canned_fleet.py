"""Running the real playbooks on hosts that give canned answers, from an `Inventory` of `inventories.py`.

A copy of the collection has its calls to hosts and to the API replaced. No step has any effect, and each is noted.
"""

from __future__ import annotations

import json
import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from ansible_collections.evenkeel.kube.plugins.module_utils._core.codec import encode
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.agent.messages import Reply
from support.modules import COLLECTIONS
from support.playbooks import play, silent_hosts

PLACE = "ansible_collections/evenkeel/kube"
CALL = """

def _call(host, request):
    import json
    from ..module_utils._core.errors import Problem

    step = request.step
    answers = json.loads(Path("answers.json").read_text())
    if isinstance(step.args, Observe):
        reply = decode(Reply, json.loads(answers[step.host]))
        if reply.facts:
            reply.facts = replace(reply.facts, system=replace(reply.facts.system, clock=time.time()))
        return reply
    with open("steps", "a") as steps:
        print(step.action.value, step.host, file=steps)
    if step.action == "probe_ports" and answers["closed_ports"]:
        problem = Problem("port_blocked", f"{step.host} cannot reach the port.", "Open it.", step.host)
        return Reply(failure=str(problem), problems=(problem,))
    return Reply(changed=True) if step.action in ("configure", "mark", "prepare") else Reply()
"""
KUBECONFIG = {
    "clusters": [{"name": "a", "cluster": {"server": "https://127.0.0.1:6443", "certificate-authority-data": "Y2E="}}],
    "users": [{"name": "a", "user": {"client-certificate-data": "Y2VydA==", "client-key-data": "a2V5"}}],
    "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
    "current-context": "a",
}


@dataclass
class CannedFleet:
    folder: Path
    inventory: dict

    def play(self, playbook, *options):
        (self.folder / "steps").write_text("")
        collections = str(self.folder / "collections")
        return play(self.folder, playbook, *options, inventory=self.inventory, ANSIBLE_COLLECTIONS_PATH=collections)

    @property
    def steps(self):
        """The last run's steps, each as its action and its host, without those that take leases."""
        return {line for line in (self.folder / "steps").read_text().splitlines() if not line.startswith("take_turn")}

    @property
    def kubeconfig(self):
        return self.folder / "kubeconfig"


def canned(folder, inventory, *, closed_ports=False, **variables):
    copy = folder / "collections" / PLACE
    for part in ("meta", "playbooks", "plugins", "roles"):
        shutil.copytree(Path(COLLECTIONS, PLACE, part), copy / part)
    with (copy / "plugins/action/fleet_step.py").open("a") as plugin:
        plugin.write(CALL)
    with (copy / "plugins/module_utils/_kube/kubeconfig/entries.py").open("a") as entries:
        entries.write("\n\ndef check_reachable(*_arguments):\n    pass\n")
    answers = {host.host: encode(_answer(host)) for host in inventory.fleet().hosts}
    (folder / "answers.json").write_text(json.dumps({**answers, "closed_ports": closed_ports}))
    groups = {
        group: {"hosts": {name: {"ansible_host": "127.0.0.1"} for name in inventory.hosts if name[0] == letter}}
        for group, letter in (("control_planes", "s"), ("workers", "w"))
    }
    shared = {"evenkeel_distribution": "k3s", "evenkeel_cluster": "demo", "k3s_kubeconfig": str(folder / "kubeconfig")}
    return CannedFleet(folder, {"all": {"children": groups, "vars": {**silent_hosts(folder), **shared, **variables}}})


def recap(played):
    """How each host that did not succeed has ended."""
    lines = re.findall(r"(?m)^(\S+) +: (ok=.*)", played.output)
    return {host: key for host, line in lines for key in ("failed", "unreachable") if f"{key}=0" not in line}


def _answer(host):
    if host.facts is None:
        return Reply(failure=host.why_unreachable, unreachable=True)
    view = host.facts.view and replace(host.facts.view, kubeconfig=json.dumps(KUBECONFIG))
    return Reply(facts=replace(host.facts, view=view))
