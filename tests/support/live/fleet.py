"""Running the playbooks on hosts, and looking at the hosts as their users do: over SSH and with kubectl."""

from __future__ import annotations

import json
import os
import re
import shlex
import signal
import subprocess
import time
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.live.clusters import LAB, RECORD, Cluster, attempt, docker, environment, eventually, repeating, run

INTERPRETER = "ansible_python_interpreter"
KUBELITE = "snap.microk8s.daemon-kubelite"
# Molecule turns on colour and sends failures to stderr.
PLAIN_OUTPUT = {"ANSIBLE_NOCOLOR": "1", "ANSIBLE_FORCE_COLOR": "0", "ANSIBLE_DISPLAY_FAILED_STDERR": "0"}


@dataclass
class Played:
    output: str
    # The role's result by host, and each host's line of the recap.
    results: dict
    recap: dict

    @property
    def result(self):
        return next(iter(self.results.values()))

    @property
    def changed(self):
        return {host for host, counts in self.recap.items() if counts["changed"]}

    @property
    def codes(self):
        return {problem["code"] for result in self.results.values() for problem in result["problems"]}

    def nodes(self, action):
        return [step["node"] for step in self.result["steps"] if step["action"] == action]


class Fleet(Cluster):
    """`machines` has the variables of every host at hand; `servers` and `workers` are those in the inventory."""

    def __init__(self, distribution, machines, control, folder, name):
        super().__init__(name)
        self.distribution, self.machines, self.control, self.folder = distribution, machines, control, folder
        self.hosts, self.api_port = list(machines), {"k3s": 6443, "microk8s": 16443}[distribution]
        self.servers, self.workers, self.variables, self.host_variables = [], [], {}, {}

    def power(self, verb, *hosts):
        """The verb is off, on or wipe."""
        if not self.control:
            pytest.skip("EVENKEEL_FLEET_CONTROL is not set")
        run(*self.control(verb), *hosts, timeout=600)

    def add_hosts(self, *hosts):
        """Only in the lab."""
        run(*self.control("create"), *hosts, timeout=900)
        (self.folder / "machines.json").write_text(run(*self.control("inventory")))
        self.machines = _machines(self.folder / "machines.json")

    def add_interface(self, *hosts):
        """Only in the lab. Returns each host's address on its new eth1."""
        return dict(zip(hosts, run(*self.control("connect"), *hosts).split()))

    def offer_keepalived(self):
        """Only in the lab, whose hosts have no other packages to install."""
        run(*self.control("offer-keepalived"), *self.hosts, timeout=600)

    def free_address(self):
        """Only in the lab."""
        return f"{self.address(self.hosts[0]).rpartition('.')[0]}.200"

    def holders(self, address, hosts):
        return [host for host in hosts if self.shell(host, f"ip -o addr show to {address}")]

    def use_oldest_python(self):
        """Only in the lab. It has none of the collection's packages, and is gone from a host that is wiped."""
        prefix = (environment("oldest") / "bin/python").resolve().parents[1]
        for host in self.hosts:
            docker("cp", prefix, f"host_{self.name}_{host}:/opt/oldest")
            assert self.shell(host, "/opt/oldest/bin/python --version").startswith("Python 3.9.")
        self.variables[INTERPRETER] = "/opt/oldest/bin/python"

    def attempt(self, host, script):
        given = self.machines[host]
        if given.get("ansible_connection") == "local":
            return attempt("sudo", "-n", "sh", "-e", stdin=script)
        options = shlex.split(given.get("ansible_ssh_common_args", ""))
        for flag, name in (("-i", "ssh_private_key_file"), ("-l", "user"), ("-p", "port")):
            options += [flag, str(given[f"ansible_{name}"])] if f"ansible_{name}" in given else []
        return attempt("ssh", *options, "-o", "ConnectTimeout=10", self.address(host), "sudo -n sh -e", stdin=script)

    def shell(self, host, script):
        result = self.attempt(host, script)
        assert result.returncode == 0, f"{host}: {script}\n{result.stdout}{result.stderr}"
        return result.stdout.strip()

    def address(self, host):
        return self.machines[host].get("ansible_host", host)

    def write_inventory(self, *others):
        def group(hosts):
            return {"hosts": {host: {**self.machines[host], **self.host_variables.get(host, {})} for host in hosts}}

        variables = {"evenkeel_distribution": self.distribution, "evenkeel_cluster": self.name}
        variables.update({f"{self.distribution}_timeout": 240, **self.variables})
        children = {"control_planes": group(self.servers), "workers": group(self.workers)}
        children["ungrouped"] = group(others)
        path = self.folder / "inventory.json"
        path.write_text(json.dumps({"all": {"vars": variables, "children": children}}))
        return path

    def play(self, playbook="site", *options, fails=False, controller=None, **extra):
        """A `controller` is a folder with an inventory. Runs from different ones share no lock file."""
        inventory = controller / "inventory.json" if controller else self.write_inventory()
        command = ["ansible-playbook", "-v", "-i", inventory, "-e", json.dumps(extra), *options]
        env = {"ANSIBLE_PIPELINING": "1", **PLAIN_OUTPUT, **({"TMPDIR": str(controller)} if controller else {})}
        began = time.monotonic()
        done = attempt(*command, f"evenkeel.kube.{playbook}", timeout=1500, **env)
        output = done.stdout + done.stderr
        (self.folder / "last.log").write_text(output)
        print(f"{time.monotonic() - began:6.1f} s: {playbook}", *options)
        results = {}
        for section in re.findall(r"(?ms)^TASK \[\S+ : Report\](.*?)(?=^TASK|^PLAY)", done.stdout):
            for found in re.finditer(r"(?m)^\w+: \[([^]]+)\].*? => (?=\{)", section):
                results[found[1]] = json.JSONDecoder().raw_decode(section, found.end())[0]
        said = "\n".join({result.get("msg", "") for result in results.values()}).strip()
        assert bool(done.returncode) == fails, said or output[-5000:]
        lines = re.findall(r"(?m)^(\S+) +: (ok=.*)", done.stdout)
        recap = {host: {key: int(n) for key, n in re.findall(r"(\w+)=(\d+)", line)} for host, line in lines}
        return Played(output, results, recap)

    def kill_at(self, playbook, pattern, after):
        """Kills the run some seconds into the task whose title matches."""
        command = ["ansible-playbook", "-i", self.write_inventory(), f"evenkeel.kube.{playbook}"]
        options = {"env": {**os.environ, "ANSIBLE_PIPELINING": "1", **PLAIN_OUTPUT}, "stdin": subprocess.DEVNULL}
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True, **options) as process:
            seen = ""
            while not re.search(pattern, line := process.stdout.readline()):
                seen += line
                assert line, seen[-5000:]
            time.sleep(after)
            # Ansible's workers have sessions of their own.
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
            for group in (process.pid, *map(int, children)):
                with suppress(ProcessLookupError):
                    os.killpg(group, signal.SIGKILL)

    def module(self, host, name, /, *options, fails=False, **arguments):
        """Runs a module with runtime: host."""
        command = [
            "ansible",
            host,
            "-i",
            self.write_inventory(host),
            "--become",
            "-m",
            f"evenkeel.kube.{name}",
            *options,
        ]
        done = attempt(*command, "-a", json.dumps({"runtime": "host", **arguments}), timeout=700, **PLAIN_OUTPUT)
        assert bool(done.returncode) == fails, done.stdout + done.stderr
        return json.JSONDecoder().raw_decode(done.stdout, re.search(r"(?m)^\S+ \| \S+ => ", done.stdout).end())[0]

    def cycle_module(self, host, name, /, **arguments):
        """Check, real, repeat."""
        planned, real, again = (self.module(host, name, *check, **arguments) for check in (["--check"], [], []))
        assert (planned["changed"], real["changed"], again["changed"]) == (True, True, False)
        return real

    def seed(self, *, wait=True):
        self.apply(
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "survivor"}, "data": {"text": self.data}}
        )
        self.module(self.servers[0], "coredns_hosts", hosts=RECORD, wait=wait)

    def check(self, played):
        """The result says that all is well, and Kubernetes agrees, with the seeded data and record."""
        cluster = played.result["cluster"]
        assert (cluster["state"], cluster["healthy"]) == ("started", True), played.result["problems"]
        members = 0 if cluster["datastore"]["type"] == "sqlite" else len(self.servers)
        assert [member["healthy"] for member in cluster["datastore"]["members"]] == [True] * members
        ready = self.kubectl("wait", "nodes", "--all", "--for=condition=Ready", "--timeout=0", "--output=name").split()
        assert len(ready) == len(self.servers + self.workers)
        assert self.get("configmap", "survivor")["data"]["text"] == self.data
        assert self.resolve(*RECORD) == [list(RECORD.values())]

    def check_start_limit(self, worker):
        """MicroK8s as it comes gives up after a reboot. Once site has repaired that, it comes back by itself."""
        self.shell(worker, "rm -r /etc/systemd/system/snap.microk8s.*.d /etc/modules-load.d/evenkeel.conf")
        self.reboot(worker)
        eventually(lambda: "Start request repeated too quickly" in self.shell(worker, f"journalctl -b -u {KUBELITE}"))
        assert self.attempt(worker, f"systemctl is-failed {KUBELITE}").returncode == 0
        repaired = self.play()
        assert repaired.changed == {worker}
        self.check(repaired)

        self.reboot(worker)
        eventually(lambda: self.module(worker, "cluster_info")["cluster"]["healthy"])
        assert self.play().changed == set()

    def boot(self, host):
        return self.attempt(host, "cat /proc/sys/kernel/random/boot_id").stdout

    def reboot(self, host):
        before = self.boot(host)
        self.attempt(host, "shutdown -r now")
        eventually(lambda: self.boot(host) not in ("", before))

    def starts(self):
        """What changes when a node is started again."""
        script = f"systemctl show -p ExecMainStartTimestampMonotonic k3s k3s-agent {KUBELITE}"
        return {host: self.shell(host, script) for host in self.servers + self.workers}

    def modules_run(self, host):
        return int(self.shell(host, "journalctl --boot --quiet -t sudo | grep -c BECOME-SUCCESS || true"))


@contextmanager
def client_writing(fleet, *, outage=False):
    """Like a client behind a balancer, it tries each server. Writes must be kept, and without an `outage` be taken."""
    written, refused = [], []

    def write(name):
        servers = (f"--server=https://{fleet.address(host)}:{fleet.api_port}" for host in fleet.servers)
        command = ("kubectl", f"--kubeconfig={fleet.kubeconfig}", "--request-timeout=10s", "create", "configmap", name)
        done = (attempt(*command, server) for server in servers)
        return any(result.returncode == 0 or "already exists" in result.stderr for result in done)

    def write_one():
        name = f"write-{uuid.uuid4().hex}"
        (written if write(name) else refused).append(f"configmap/{name}")

    with repeating(write_one, 0.5):
        yield
    assert (len(written) > 5, [] if outage else refused) == (True, [])
    assert set(written) <= set(fleet.kubectl("get", "configmaps", "--output=name").split())


@contextmanager
def hosts_for(distribution, count, folder, *, older=False):
    """Those of EVENKEEL_FLEET_INVENTORY, else new ones in the lab. With `older`, MicroK8s has two releases."""
    name = os.environ.get("EVENKEEL_FLEET_CLUSTER") or f"fleet-{uuid.uuid4().hex[:6]}"
    if inventory := os.environ.get("EVENKEEL_FLEET_INVENTORY"):
        words = shlex.split(os.environ.get("EVENKEEL_FLEET_CONTROL", ""))
        control = (lambda verb: [word.replace("{}", verb) for word in words]) if words else None
        yield Fleet(distribution, _machines(inventory), control, folder, name)
        return

    def lab(verb):
        return [LAB / "hosts", verb, name]

    build = [LAB / "microk8s/image", *(["--older"] if older else [])]
    image = ["--image", run(*build, timeout=900).strip()] if distribution == "microk8s" else []
    try:
        run(*lab("create"), *image, *(f"host{number + 1}" for number in range(count)), timeout=900)
        (folder / "machines.json").write_text(run(*lab("inventory")))
        yield Fleet(distribution, _machines(folder / "machines.json"), lab, folder, name)
    finally:
        run(*lab("delete"), timeout=300)


def _machines(inventory):
    listed = json.loads(run("ansible-inventory", "--list", "-i", Path(inventory)))["_meta"]["hostvars"]
    return dict(sorted(listed.items()))
