"""The same work, done with the collection and done without it. Each timed method gives a Timing."""

from __future__ import annotations

import json
import os
from pathlib import Path

from lookups import ADDRESS, NAME
from timing import PLAYBOOKS, playbook, run, timed


class Side:
    """What is not timed is done in the same way for both."""

    def __init__(self, name, folder, control_planes, workers):
        self.name, self.folder, self.control_planes, self.workers = name, folder, control_planes, workers
        self.kubeconfig = folder / "kubeconfig"

    def containers(self, *filters):
        labels = (f"io.x-k8s.kind.cluster={self.name}", *filters)
        return run("docker", "ps", "--all", "--format={{.Names}}", *(f"--filter=label={x}" for x in labels)).split()

    def nodes(self):
        return [name for role in ("control-plane", "worker") for name in self.containers(f"io.x-k8s.kind.role={role}")]

    def addresses(self):
        template = "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}"
        names = self.containers()
        return dict(zip(names, run("docker", "inspect", f"--format={template}", *names).split()))

    def stop(self):
        self.held = self.addresses()
        run("docker", "stop", "--time=1", *self.held)

    def delete(self):
        if names := self.containers():
            run("docker", "rm", "--force", "--volumes", *names)
        for kind, selector in (("volume", f"label=evenkeel.cluster={self.name}"), ("network", f"name={self.name}")):
            if names := run("docker", kind, "ls", "--quiet", f"--filter={selector}").split():
                run("docker", kind, "rm", *names)


class Collection(Side):
    def create(self):
        return self._play("evenkeel.kube.up", kind_control_planes=self.control_planes, kind_workers=self.workers)

    def start(self):
        return self._play("evenkeel.kube.start")

    def add_record(self):
        return self._play(PLAYBOOKS / "record.yml", records={NAME: ADDRESS})

    def load(self, archive):
        return self._play(PLAYBOOKS / "image.yml", archive=str(archive))

    def back_up(self, path):
        return self._play("evenkeel.kube.backup", evenkeel_snapshot=str(path))

    def restore(self, path):
        # The playbook writes the kubeconfig to its usual place.
        self.kubeconfig = Path.home() / f".kube/evenkeel/{self.name}.yaml"
        return playbook("evenkeel.kube.restore", evenkeel_cluster=self.name, evenkeel_snapshot=str(path))

    def delete(self):
        super().delete()
        self.kubeconfig.unlink(missing_ok=True)

    def _play(self, name, **variables):
        return playbook(name, evenkeel_cluster=self.name, kind_kubeconfig=str(self.kubeconfig), **variables)


class KindCli(Side):
    def create(self):
        # The CLI keeps its network from one cluster to the next, so making it is not its work.
        run("docker", "network", "create", self.name)
        return timed(*self.creation(), env=self.environment())

    def environment(self):
        return {"KIND_EXPERIMENTAL_DOCKER_NETWORK": self.name, "KUBECONFIG": str(self.kubeconfig)}

    def creation(self):
        """The command that creates the cluster."""
        roles = ["control-plane"] * self.control_planes + ["worker"] * self.workers
        config = {"kind": "Cluster", "apiVersion": "kind.x-k8s.io/v1alpha4", "nodes": [{"role": r} for r in roles]}
        path = self.folder / "kind.json"
        path.write_text(json.dumps(config))
        options = (f"--name={self.name}", f"--config={path}", f"--image={os.environ['EVENKEEL_KIND_IMAGE']}")
        return ["kind", "create", "cluster", *options]

    def start(self):
        # The engine gives each container the lowest free address.
        return timed("docker", "start", *sorted(self.held, key=lambda name: int(self.held[name].split(".")[-1])))

    def add_record(self):
        kubectl = ("kubectl", f"--kubeconfig={self.kubeconfig}", "--namespace=kube-system")
        corefile = run(*kubectl, "get", "configmap", "coredns", "--output=jsonpath={.data.Corefile}")
        block = f"    hosts {{\n        {ADDRESS} {NAME}\n        fallthrough\n    }}\n"
        patch = {"data": {"Corefile": corefile.replace("    prometheus", f"{block}    prometheus")}}
        return timed(*kubectl, "patch", "configmap", "coredns", "--patch", json.dumps(patch))

    def load(self, archive):
        script = 'for node; do docker exec -i "$node" ctr --namespace=k8s.io images import - <"$0"; done'
        return timed("sh", "-ec", script, archive, *self.nodes())
