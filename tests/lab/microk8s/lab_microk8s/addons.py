"""The commands enable and disable, and which add-ons count as enabled."""

from __future__ import annotations

import contextlib
import fcntl
import os
from ipaddress import ip_address, ip_network
from pathlib import Path

import yaml
from stand_in.runtime import RetryError
from stand_in.web import Client, StatusError, internal_address

from . import api, host, tokens
from .layout import LOCKS, SNAP, ExitError, flag, lacks, lock, node_name, read, set_flags

FOLDER = SNAP / "addons"
KINDS = "pods,deployments,ingressclasses,clusterroles"


def catalogue():
    return yaml.safe_load(read(FOLDER / "addons.yaml"))


def enabled():
    """By a file, or by a substring of what kubectl lists."""
    listing = api.kubectl("get", KINDS, "--all-namespaces", "--output=name")
    signs = {name: addon["check_status"] for name, addon in catalogue().items()}
    return {name for name, sign in signs.items() if (Path(sign).exists() if sign[0] == "/" else sign in listing)}


def manifest(name, **values):
    text = read(FOLDER / f"{name}.yaml")
    if "workload" in catalogue()[name]:
        text += read(FOLDER / "inert.yaml")
        values["namespace"], values["name"] = catalogue()[name]["workload"].split("/")
    for key, value in values.items():
        text = text.replace(f"@{key.upper()}@", value)
    return text


def is_proxied(address):
    """Whether a request would go to https_proxy, which has no way into the cluster."""
    if not (os.environ.get("https_proxy") or os.environ.get("HTTPS_PROXY")):
        return False
    for entry in (os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")).split(","):
        with contextlib.suppress(ValueError):
            if entry == "*" or ip_address(address) in ip_network(entry.strip(), strict=False):
                return False
    return True


def tell_nodes(addresses, request):
    """A node that answers with an error is skipped. The first one that does not answer ends the command."""
    for address in addresses:
        if is_proxied(address):
            raise ExitError(1, f"Failed to reach node.\n{address}: Unable to connect to proxy")
        agent = Client(f"https://{address}:{tokens.agent_port()}")
        try:
            agent.call(
                "POST", "/cluster/api/v1.0/configure", {"callback": read(tokens.CALLBACK), **request}, timeout=90
            )
        except StatusError as error:
            print(f"Failed to configure node {address} {error.status}")
        except RetryError as error:
            raise ExitError(1, f"Failed to reach node.\n{error}") from None


def configure_all(file, flags, *, always_restart=False):
    """Set flags here, then on the other nodes. Only if they changed here, restart kubelite in the same order."""
    others = [internal_address(node) for node in api.nodes() if node["metadata"]["name"] != node_name()]
    others = [address for address in others if address not in {None, *host.addresses()}]
    changed = set_flags(file, flags)
    tell_nodes(others, {"file": file, "flags": flags, "restart": False})
    if changed or always_restart:
        print("Restarting kubelite on all nodes")
        host.service("restart", "kubelite")
        tell_nodes(others, {"file": file, "flags": {}, "restart": True})


def enable_dns(argument):
    usual = flag("kube-apiserver", "--service-cluster-ip-range") == "10.152.183.0/24"
    servers = argument.replace(",", " ") or "/etc/resolv.conf"
    text = manifest("dns").replace("$NAMESERVERS", servers).replace("$DNSIP", "10.152.183.10" if usual else "")
    print(api.kubectl("apply", "--filename=-", stdin=text), end="")
    address = api.client().call("GET", "/api/v1/namespaces/kube-system/services/kube-dns")["spec"]["clusterIP"]
    configure_all("kubelet", {"--cluster-domain": "cluster.local", "--cluster-dns": address})


def turn_on(name, argument):
    if name == "dns":
        enable_dns(argument)
    elif name == "host-access":
        lock("host-access-enabled")
    elif name == "rbac":
        configure_all("kube-apiserver", {"--authorization-mode": "RBAC,Node"})
    else:
        print(api.kubectl("apply", "--filename=-", stdin=manifest(name, arguments=argument)), end="")


def turn_off(name, _):
    if name == "rbac":
        configure_all("kube-apiserver", {"--authorization-mode": "AlwaysAllow"}, always_restart=True)
        api.wait(api.answers, 60)
        api.kubectl("delete", "clusterroles,clusterrolebindings", "--selector=kubernetes.io/bootstrapping")
        return
    if catalogue()[name]["check_status"][0] == "/":
        raise lacks(f"a way to disable {name}")
    print(api.kubectl("delete", "--ignore-not-found", "--filename=-", stdin=manifest(name)), end="")
    api.wait(lambda: name not in enabled(), 60)
    if name == "dns":
        configure_all("kubelet", {"--cluster-domain": None, "--cluster-dns": None}, always_restart=True)


def switch(verb, words):
    if not words or words[0].startswith("-"):
        raise ExitError(1 if words[:1] != ["--help"] else 0, f"Usage: microk8s {verb} ADDON[:ARGUMENTS]")
    if any(word.partition(":")[0] in catalogue() for word in words[1:]):
        raise lacks("several add-ons in one call")
    title, _, argument = words[0].partition(":")
    repository, _, name = title.rpartition("/")
    if name not in catalogue() or repository not in {"", "core"}:
        where = f"repository {repository}" if repository else "any repository"
        raise ExitError(0 if repository else 1, f"Addon {name} was not found in {where}")
    if not repository:
        print(f"Infer repository core for addon {name}")
    with (LOCKS.parent / "addons.lock").open("w") as queue:
        fcntl.flock(queue, fcntl.LOCK_EX)
        api.wait(api.answers, 30)
        if (name in enabled()) == (verb == "enable"):
            raise ExitError(0, f"Addon core/{name} is already {verb}d")
        (turn_on if verb == "enable" else turn_off)(name, " ".join([argument, *words[1:]]).strip())
    print(f"{name} is {verb}d")


def enable(words):
    switch("enable", words)


def disable(words):
    switch("disable", words)
