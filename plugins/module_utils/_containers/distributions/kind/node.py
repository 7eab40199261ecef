"""One kind node: its container, its systemd, its kubeadm and its etcd."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from ...._core.commands import CommandError, failure_lines, last_lines
from ...._core.deadline import Deadline, NotYetError, attempt
from ...._core.ports import API_PORT
from ...._core.times import parse_time
from ...._diagnostics.fatal_lines import FATAL_OR_PANIC
from ...._kube.dns import client
from ...._kube.etcd.gateways import Gateway, Reply, RetryableEtcdError
from ...._model.status import Service
from ...engine.api_objects import PODMAN_PIDS_LIMIT
from ...engine.client import EngineError
from ...engine.kube import CurlKube, NodeKube
from ...engine.machine import Machine
from ...model.observed import EngineFacts
from .. import resolver_check
from ..base import NodeError
from . import kubeadm
from .images import ENTRYPOINT, VERSION

KUBERNETES = "/etc/kubernetes"
PKI = f"{KUBERNETES}/pki"
# Below PKI, each with a .crt and a .key.
CAS = ("ca", "front-proxy-ca", "etcd/ca")
LEAVES = (
    *("apiserver", "apiserver-kubelet-client", "apiserver-etcd-client", "front-proxy-client"),
    *("etcd/server", "etcd/peer", "etcd/healthcheck-client"),
)
ADMIN_KUBECONFIG = f"{KUBERNETES}/admin.conf"
# By name, since etcd listens on the loopback address of the cluster's first family.
ETCD = "https://localhost:2379"
NETWORK_CONFIG = "/etc/cni/net.d/10-kindnet.conflist"
STATE = "/var/lib/evenkeel"
# The image's entrypoint reads this file when the node's address has changed. We keep a copy on the volume.
CONFIG = "/kind/kubeadm.conf"
CONFIG_COPY = f"{STATE}/kubeadm.conf"
_ENVIRONMENT = "/etc/evenkeel/environment"
# The lock keeps out a kubeadm that a killed run left behind. It is not given a proxy that has a password, which it
# would copy into the specs of the pods that it makes.
_KUBEADM = 'how=$1; shift; exec flock "$how" /run/evenkeel-kubeadm.lock kubeadm "$@"'
_BOOT_LINE = re.compile(r"Reached target .*Multi-User System")
_BOOT_LINE_SECONDS = 30
_ETCD_CLIENT = f"{PKI}/etcd/healthcheck-client"
_ETCD_CURL = ("curl", "-sS", "--noproxy", "*", "--cert", f"{_ETCD_CLIENT}.crt", "--key", f"{_ETCD_CLIENT}.key")
VERIFYING_ETCD_CURL = (*_ETCD_CURL, "--cacert", f"{PKI}/etcd/ca.crt")

_BOOTED = f"""
timeout 3 sh -c 'until [ -S /run/containerd/containerd.sock ] && systemctl is-active -q containerd; do sleep 0.1; done'
[ -e {CONFIG} ] || [ ! -e {CONFIG_COPY} ] || cp {CONFIG_COPY} {CONFIG}
"""
# The image's entrypoint notes the address of the node's name, and rewrites the node's files if it finds another at the
# next start. On two networks it may find either, and the node's own never changes.
_FORGET_ADDRESS = """
mkdir -p /etc/systemd/system/containerd.service.d
printf '[Service]\\nExecStartPre=/bin/rm -f /kind/old-ipv4 /kind/old-ipv6\\n' \\
  > /etc/systemd/system/containerd.service.d/16-evenkeel.conf
rm -f /kind/old-ipv4 /kind/old-ipv6
"""
# The kubelet's values come last, and so win.
_SERVICE = f"""
units=$(TZ=UTC systemctl show containerd kubelet -p ActiveState -p NRestarts -p ExecMainStartTimestamp)
case $units in
  *ActiveState=active*ActiveState=active*) echo working ;;
  *) echo "$(systemctl is-system-running)" ;;
esac
echo "$units"
[ ! -e {PKI}/sa.key ] || echo Programs=$(cat /proc/[0-9]*/comm 2>/dev/null)
{resolver_check.SCRIPT}"""
# Users' pods may run programs of the same names, but not in the node's own network.
_OF_THE_NODE = "-x --ns 1 --nslist net"
_KILL = f"pkill -KILL {_OF_THE_NODE}"
# Before it starts a static pod, the kubelet reports it to its own API server. One that has lost its etcd keeps the
# kubelet waiting for minutes, while one that is gone refuses at once.
_RESTART_SERVICE = f"""
systemctl reset-failed
systemctl start containerd
systemctl stop kubelet
if [ -e {KUBERNETES}/manifests/etcd.yaml ] && ! pgrep {_OF_THE_NODE} etcd; then
  {_KILL} kube-apiserver || true
fi
systemctl start kubelet
"""
_STOP_KUBELET = f"""
systemctl stop kubelet
for name; do
  while {_KILL} "$name"; do sleep 0.1; done
done
"""
_COMPONENTS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")
# The kernel keeps only the start of a program's name.
_NAME_LENGTH = 15
_LOG = """
journalctl -q -b -u kubelet -u containerd -o cat -n 300 --no-pager
for log in /var/log/containers/etcd-*.log /var/log/containers/kube-apiserver-*.log; do
  [ ! -e "$log" ] || tail -n 3 "$log" | grep -iE 'fatal|panic|Error: ' || true
done
"""
_AWAIT_ENDPOINTS = f"""
path=$1; shift
for endpoint; do
  timeout 3 sh -c 'until curl -gfs -o /dev/null --noproxy "*" --cacert {PKI}/ca.crt "$0"; do sleep 0.25; done' \\
    "https://$endpoint$path" || {{ echo "$endpoint"; break; }}
done
"""
# Bash is the one program in the image that can open a bare TCP connection.
_DNS_EXCHANGE = """
exec 3<>"/dev/tcp/$1/$3"
cat >&3
for ((left = $2; left > 0; left--)); do
  read -r high low < <(dd bs=2 count=1 iflag=fullblock status=none <&3 | od -An -tu1) || exit 0
  printf "$(printf '\\\\%03o\\\\%03o' "$high" "$low")"
  dd bs=$((high * 256 + low)) count=1 iflag=fullblock status=none <&3
done
"""


def complete_body(body: dict[str, Any], engine: EngineFacts, *, control_plane: bool) -> None:
    """Adds the privileges and mounts that systemd needs to the request that creates a node's container."""
    host = body["HostConfig"]
    body["Tty"] = True
    host.update(Privileged=True, CgroupnsMode="private", Tmpfs={"/tmp": "", "/run": ""})  # noqa: S108
    # The engine refuses two mounts at one path, and config files often have these.
    mounted = {bind.split(":")[1] for bind in host["Binds"]} | {mount["Target"] for mount in host.get("Mounts", ())}
    if "/lib/modules" not in mounted:
        host["Binds"].append("/lib/modules:/lib/modules:ro")
    if control_plane:
        body["Env"].append(f"KUBECONFIG={ADMIN_KUBECONFIG}")
    if engine.podman:
        body["Env"].append("container=podman")
        host["PidsLimit"] = PODMAN_PIDS_LIMIT
        if engine.cgroup_version == 1:
            # Its API ignores CgroupnsMode. In the host's namespace systemd mounts more controllers after the
            # entrypoint has made the kubelet's cgroups, and the kubelet needs them in all.
            body["Entrypoint"] = ["unshare", "--cgroup", ENTRYPOINT, "/sbin/init"]
    else:
        host["SecurityOpt"] = ["seccomp=unconfined", "apparmor=unconfined"]
    if engine.needs_device_mapper and (engine.podman or not engine.rootless) and "/dev/mapper" not in mounted:
        host["Binds"].append("/dev/mapper:/dev/mapper")
    if engine.rootless:
        host["Devices"] = [{"PathOnHost": "/dev/fuse", "PathInContainer": "/dev/fuse", "CgroupPermissions": "rwm"}]
    if engine.remaps_users:
        host["UsernsMode"] = "host"


def write_environment(machine: Machine, variables: bytes, deadline: Deadline) -> None:
    drop_in = f"[Service]\nEnvironmentFile={_ENVIRONMENT}\n".encode()
    units = {f"systemd/system/{unit}.service.d/13-evenkeel.conf": drop_in for unit in ("containerd", "kubelet")}
    machine.put("/etc", {_ENVIRONMENT.removeprefix("/etc/"): variables, **units}, deadline)


def prepare_for_extra_network(machine: Machine, deadline: Deadline) -> None:
    machine.shell(_FORGET_ADDRESS, deadline)


def await_boot(machine: Machine, deadline: Deadline) -> None:
    # On cgroup v2, a command that enters before systemd has left the root cgroup breaks the kubelet's cgroup.
    # The console is the only way to look without entering; it decides when to look, not whether all is well.
    console = deadline.within(_BOOT_LINE_SECONDS if machine.engine.facts.cgroup_version > 1 else 0)

    def booted() -> None:
        state = (machine.inspect(deadline) or {}).get("State") or {}
        if state.get("Status") != "running":
            raise NodeError(machine.name, f"The container {machine.name} is {state.get('Status', 'gone')}.")
        if console.remaining and not _may_enter(machine, parse_time(state["StartedAt"]), deadline):
            raise NotYetError("systemd has not started its services")
        try:
            machine.shell(_BOOTED, deadline)
        except (CommandError, EngineError) as error:
            raise NotYetError("containerd is not running") from error

    deadline.poll(booted, f"{machine.name} to boot", 0.2)


def _may_enter(machine: Machine, started: float, deadline: Deadline) -> bool:
    if machine.engine.facts.now - started > _BOOT_LINE_SECONDS:
        return True
    return bool(_BOOT_LINE.search(attempt(lambda: machine.console(deadline, since=int(started))) or ""))


def service(machine: Machine, deadline: Deadline) -> Service:
    lines = machine.shell(_SERVICE, deadline, machine.name).text.splitlines()
    values = dict(line.partition("=")[::2] for line in lines[1:])
    started = re.search(r"([0-9-]{10}) ([0-9:]{8})", values.get("ExecMainStartTimestamp", ""))
    # Only a control plane lists them.
    programs = values.get("Programs", "").split()
    return Service(
        running=lines[0] in ("working", "initializing", "starting"),
        started_at=parse_time(f"{started[1]}T{started[2]}Z") if started else 0,
        restarts=int(values.get("NRestarts") or 0),
        components_down=tuple(name for name in _COMPONENTS if programs and name[:_NAME_LENGTH] not in programs),
        stopping=lines[0] == "stopping",
        resolves=resolver_check.UNRESOLVED not in lines,
    )


def restart_service(machine: Machine, deadline: Deadline) -> None:
    machine.shell(_RESTART_SERVICE, deadline)


def stop_kubelet(machine: Machine, deadline: Deadline, *, killing: Sequence[str]) -> None:
    """Stops the kubelet, and kills these programs of its static pods. `restart_service` brings all back."""
    machine.shell(_STOP_KUBELET, deadline, *killing)


def restart_kubelet(machine: Machine, deadline: Deadline, *, killing: Sequence[str]) -> None:
    """Restarts the kubelet, and with it these programs of its static pods."""
    # In one script, so that a task that is killed in between does not leave the kubelet stopped.
    machine.shell(f"{_STOP_KUBELET}systemctl start kubelet", deadline, *killing)


def free_connections(machine: Machine, deadline: Deadline) -> None:
    """Deletes unanswered connections from conntrack.

    The kernel remembers that their first packet had no rule, so they would hang for their whole timeout.
    """
    machine.run(["conntrack", "-D", "-p", "tcp", "--state", "SYN_SENT"], deadline, check=False)


def log(machine: Machine, deadline: Deadline) -> str:
    if machine.status(deadline) != "running":
        return last_lines(machine.console(deadline, tail=20), 5)
    return failure_lines(machine.run(["sh", "-c", _LOG], deadline, check=False).text, FATAL_OR_PANIC)


def kube(machine: Machine) -> NodeKube:
    """Returns a client of the node's own API server, which works without the load balancer."""
    server = ("--server", "https://127.0.0.1:6443", "--tls-server-name", "kubernetes")
    kubectl = ["kubectl", "--kubeconfig", ADMIN_KUBECONFIG, *server]
    return CurlKube(machine, kubectl, ADMIN_KUBECONFIG, f"{PKI}/ca.crt", API_PORT)


def check_endpoints(machine: Machine, endpoints: Sequence[str], deadline: Deadline, path: str = "/readyz") -> None:
    """Waits a few seconds for each endpoint to serve the path. It sends no credentials, which may lack rights yet."""
    down = machine.shell(_AWAIT_ENDPOINTS, deadline, path, *endpoints).text.strip()
    if down:
        raise NotYetError(f"no API server is ready at {down}")


def await_path(machine: Machine, path: str, deadline: Deadline) -> None:
    attempt(lambda: check_endpoints(machine, [f"localhost:{API_PORT}"], deadline, path))


def lookup(machine: Machine) -> client.Lookup:
    def ask(server: client.Server, names: Sequence[str], deadline: Deadline) -> dict[str, set[str]]:
        def exchange(queries: bytes, count: int) -> bytes:
            argv = ["bash", "-c", _DNS_EXCHANGE, "bash", server.address, str(count), str(server.port)]
            return machine.run(argv, deadline, queries, check=False).stdout

        return client.lookup_over(exchange, names)

    return ask


def version(machine: Machine, deadline: Deadline) -> str:
    return machine.run(["cat", VERSION], deadline).text.strip()


def read_config(machine: Machine, deadline: Deadline) -> dict[str, kubeadm.Document]:
    return kubeadm.load(machine.read(CONFIG, deadline) or b"")


def write_config(machine: Machine, documents: Sequence[kubeadm.Document], deadline: Deadline) -> None:
    script = f"umask 077; mkdir -p {STATE}; tee {CONFIG_COPY} > {CONFIG}.new; mv {CONFIG}.new {CONFIG}"
    machine.shell(script, deadline, stdin=kubeadm.dump(documents))


def run_kubeadm(machine: Machine, arguments: Sequence[str], deadline: Deadline, *, alone: bool = True) -> None:
    """Runs kubeadm under a lock, which is shared unless `alone` is set."""
    done = machine.run(["sh", "-c", _KUBEADM, "kubeadm", "-x" if alone else "-s", *arguments], deadline, check=False)
    if done.status:
        command = " ".join(word for word in arguments if not word.startswith(("-", "/")))
        said = last_lines(re.sub(r"(?m)^(W[0-9]{4} |To see the stack trace).*", "", done.stderr), 5)
        raise CommandError(f"kubeadm {command} ended with status {done.status} on {machine.name}:\n{said}")


def run_phases(
    machine: Machine, phases: Sequence[str], deadline: Deadline, config: str = CONFIG, *, alone: bool = True
) -> None:
    for phase in phases:
        run_kubeadm(machine, ["init", "phase", *phase.split(), "--config", config], deadline, alone=alone)


class CurlGateway(Gateway):
    """Reaches etcd's gateway with the node's curl."""

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine.name)
        self._machine = machine

    def send(self, path: str, body: bytes, deadline: Deadline) -> str:
        argv = [*VERIFYING_ETCD_CURL, "--data-binary", "@-", f"{ETCD}{path}"]
        try:
            return self._machine.run(argv, deadline, body).text
        except (CommandError, EngineError) as error:
            raise RetryableEtcdError(f"etcd on {self.name} does not answer") from error

    def members_without_quorum(self, deadline: Deadline) -> list[Reply] | None:
        # The certificate is not checked, since it may be for an old address; the connection stays on this node.
        # The peer port offers HTTP/2 and then does not speak it.
        url = f"https://{self.name}:{kubeadm.PEER_PORT}/members"
        argv = [*_ETCD_CURL, "--http1.1", "--fail", "--insecure", url]
        done = self._machine.run([*argv, "--ipv4"], deadline, check=False)
        return self.peer_listing((self._machine.run([*argv, "--ipv6"], deadline) if done.status else done).text)
