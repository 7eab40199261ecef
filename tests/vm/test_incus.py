"""MicroK8s in three containers of Debian's Incus, under Debian's snapd, through the scenario incus_microk8s."""

from __future__ import annotations

import json
import re
import time

import yaml

from support.live.clusters import LAB, attempt, eventually, run
from support.live.fleet import PLAIN_OUTPUT
from support.live.vms import HOST, SECONDS, scratch_vm
from support.paths import ROOT

SERVER, WORKER, PLAIN = "molecule1", "molecule2", "molecule3"
PROFILE = "evenkeel-test"


class Scenario:
    """Runs on this machine, and reaches the VM's Incus and its containers over SSH."""

    def __init__(self, vm, folder):
        listed = json.loads(run(LAB / "vms", "inventory", vm.fleet))["all"]
        login = {name: value for name, value in listed["vars"].items() if name.startswith("ansible_")}
        login |= {**listed["hosts"][HOST], "ansible_user": "root", "ansible_pipelining": True}
        key, known = login["ansible_ssh_private_key_file"], folder / "known_hosts"
        jump = f"ssh {login['ansible_ssh_common_args']} -i {key} -p {login['ansible_port']} -W %h:%p root@127.0.0.1"
        inventory = yaml.safe_load((ROOT / "molecule/incus_microk8s/inventory/hosts.yml").read_text())
        inventory["all"]["hosts"] = {HOST: login}
        inventory["all"]["children"]["containers"]["vars"].update(
            ansible_ssh_common_args=f"-F /dev/null -o UserKnownHostsFile={known} -o 'ProxyCommand={jump}'",
            ansible_ssh_private_key_file=key,
            ansible_pipelining=True,
            ansible_timeout=login["ansible_timeout"],
            incus_host=HOST,
            incus_image="lab/debian",
            incus_public_key_file=f"{key}.pub",
            incus_known_hosts_file=str(known),
            microk8s_kubeconfig=str(folder / "kubeconfig.yaml"),
            microk8s_snap_dir=vm.control("snapd").strip(),
            microk8s_timeout=SECONDS,
        )
        self.inventory = folder / "inventory.json"
        self.inventory.write_text(json.dumps(inventory))

    def _run(self, *command, fails=False):
        began = time.monotonic()
        done = attempt(*command, timeout=2 * SECONDS, EVENKEEL_INCUS_INVENTORY=str(self.inventory), **PLAIN_OUTPUT)
        output = done.stdout + done.stderr
        print(f"{time.monotonic() - began:6.1f} s:", *command, flush=True)
        assert bool(done.returncode) == fails, output[-8000:]
        return output

    def step(self, name):
        return self._run("env", f"--chdir={ROOT}", "molecule", name, "--scenario-name=incus_microk8s")

    def play(self, playbook, *options, fails=False):
        return self._run("ansible-playbook", "-i", self.inventory, playbook, *options, fails=fails)


def changed(output):
    return set(re.findall(r"(?m)^(\S+) +: ok=\d+ +changed=[1-9]", output))


def restart(vm, name):
    vm.shell(f"incus restart --force {name}")
    await_login(vm, name)


def await_login(vm, name):
    script = f"incus exec {name} -- sh -ec 'systemctl is-active ssh; ip -4 address show eth0 | grep inet'"
    eventually(lambda: vm.attempt(script).returncode == 0, SECONDS)


def follow_the_remedies_for_a_plain_container(vm, scenario):
    """It then joins the cluster with nothing but what they gave it."""
    vm.shell(f"incus stop --force {PLAIN}; incus profile remove {PLAIN} {PROFILE}; incus start {PLAIN}")
    await_login(vm, PLAIN)
    refusal = scenario.play("evenkeel.kube.site", fails=True)
    assert changed(refusal) == set()
    for fault in ("is an unprivileged container", "lacks /dev/kmsg", "is confined by AppArmor", "kernel.panic=10"):
        assert fault in refusal
    for command in set(re.findall(r"Run `(incus config [^`]+)`", refusal)):
        vm.shell(command)
    lines = "\n".join(dict.fromkeys(re.findall(r"`(lxc\.[^`]+)`", refusal)))
    vm.shell(f"incus config set {PLAIN} boot.autostart=true raw.lxc='{lines}'")
    restart(vm, PLAIN)


def cut_the_power_under_a_worker_that_would_load_no_profiles(vm, scenario):
    """The containers share the kernel's profiles, so that worker has to boot alone to miss them."""
    vm.shell(f"incus exec {WORKER} -- rm -r /etc/systemd/system/snapd.apparmor.service.d")
    vm.shell(f"for name in {SERVER} {PLAIN}; do incus config set $name boot.autostart=false; done; sync")
    vm.cut_power()
    await_login(vm, WORKER)
    assert "missing profile" in vm.attempt(f"incus exec {WORKER} -- /snap/bin/microk8s version").stderr

    vm.shell(f"incus start {SERVER} {PLAIN}")
    # With no run to help it.
    api = f"incus exec {SERVER} -- /snap/bin/microk8s kubectl get --raw=/readyz"
    eventually(lambda: vm.attempt(api).returncode == 0, SECONDS)
    assert "AppArmor profiles at boot" in scenario.play("evenkeel.kube.site")


def test_microk8s_is_built_in_three_containers_and_survives_a_power_cut_of_their_host(tmp_path, monkeypatch):
    # Below the test's home, the paths that Molecule gives SSH's sockets would be too long.
    monkeypatch.setenv("ANSIBLE_SSH_CONTROL_PATH_DIR", str(tmp_path.parent / "ssh"))
    with scratch_vm() as vm:
        scenario = Scenario(vm, tmp_path)
        vm.control("incus")
        scenario.step("create")
        assert changed(scenario.play(ROOT / "examples/incus/launch.yml")) == set()
        follow_the_remedies_for_a_plain_container(vm, scenario)

        for step in ("converge", "idempotence", "verify"):
            scenario.step(step)
        cut_the_power_under_a_worker_that_would_load_no_profiles(vm, scenario)
        scenario.step("verify")

        vm.shell(f"incus profile add {PLAIN} {PROFILE}")
        scenario.step("destroy")
        assert vm.shell("incus list --format=csv") == ""
        assert PROFILE not in vm.shell("incus profile list; incus network list")
