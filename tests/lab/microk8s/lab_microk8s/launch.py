"""Launch configurations."""

from __future__ import annotations

import ipaddress
import re
import subprocess
import time

import yaml
from stand_in.runtime import RetryError, info, log

from . import certs, host, tokens
from .layout import ARGS, COMMON, SNAP, ExitError, read, set_flags, update

QUEUE = COMMON / "etc/launcher"
# Each map's args file, and the daemon that reads it.
MAPS = {
    "extraKubeletArgs": ("kubelet", "kubelite"),
    "extraKubeAPIServerArgs": ("kube-apiserver", "kubelite"),
    "extraKubeProxyArgs": ("kube-proxy", "kubelite"),
    "extraKubeControllerManagerArgs": ("kube-controller-manager", "kubelite"),
    "extraKubeSchedulerArgs": ("kube-scheduler", "kubelite"),
    "extraContainerdArgs": ("containerd", "containerd"),
    "extraContainerdEnv": ("containerd-env", "containerd"),
    "extraDqliteArgs": ("k8s-dqlite", "k8s-dqlite"),
    "extraMicroK8sClusterAgentArgs": ("cluster-agent", "cluster-agent"),
    "extraMicroK8sAPIServerProxyArgs": ("apiserver-proxy", "apiserver-proxy"),
    "extraCNIEnv": ("cni-env", None),
}
TYPES = dict.fromkeys([*MAPS, "containerdRegistryConfigs", "extraConfigFiles", "join"], dict) | {
    "addons": list,
    "extraSANs": list,
    "persistentClusterToken": str,
}


def parse(text):
    try:
        documents = [document for document in yaml.safe_load_all(text) if document]
    except yaml.YAMLError as error:
        raise ExitError(1, f"failed to parse config file: {error}") from None
    for document in documents:
        if not isinstance(document, dict) or not re.fullmatch(r"0\.(1\.\d+|2\.0)", str(document.get("version"))):
            raise ExitError(1, "failed to parse config file: version must be from 0.1.0 to 0.2.0")
        for key, value in document.items():
            if key in TYPES and value is not None and not isinstance(value, TYPES[key]):
                raise ExitError(1, f"failed to parse config file: cannot unmarshal {key}")
            if key not in TYPES and key != "version":
                log("warning", f"ignoring the field {key}")
        if not all(isinstance(addon, dict) and "name" in addon for addon in document.get("addons") or []):
            raise ExitError(1, "failed to parse config file: cannot unmarshal addons")
    return [{key: value for key, value in document.items() if value is not None} for document in documents]


def write_names(names):
    lines, counts = [], {"DNS": 5, "IP": 2}
    for name in names:
        try:
            ipaddress.ip_address(name)
            kind = "IP"
        except ValueError:
            kind = "DNS"
        counts[kind] += 1
        lines.append(f"{kind}.{counts[kind]} = {name}\n")
    update(certs.TEMPLATE, read(SNAP / "certs/csr.conf.template").replace("#MOREIPS", "".join(lines) + "#MOREIPS"))


def write_files(document):
    """The part that needs no running service. Return the daemons whose settings changed."""
    changed = {daemon for key, (file, daemon) in MAPS.items() if document.get(key) and set_flags(file, document[key])}
    if "extraSANs" in document:
        write_names(document["extraSANs"])
    for registry, text in document.get("containerdRegistryConfigs", {}).items():
        update(ARGS / "certs.d" / registry / "hosts.toml", text)
    for name, text in document.get("extraConfigFiles", {}).items():
        update(ARGS / name, text)
    token = document.get("persistentClusterToken")
    if token and token not in read(tokens.PERSISTENT).split():
        update(tokens.PERSISTENT, f"{read(tokens.PERSISTENT)}{token}\n")
    return changed - {None}


def microk8s(*words):
    if subprocess.run(["/snap/bin/microk8s", *words], check=False).returncode:
        raise RetryError(f"microk8s {words[0]} failed")


def apply(file):
    changed = set()
    for document in parse(file.read_text()):
        daemons = write_files(document)
        changed |= daemons
        if daemons - {"cluster-agent"}:
            host.service("restart", *daemons - {"cluster-agent"})
        for addon in document.get("addons", []):
            microk8s("disable" if addon.get("disable") else "enable", addon["name"], *map(str, addon.get("args") or []))
        if document.get("join", {}).get("url"):
            microk8s("join", document["join"]["url"], *(["--worker"] if document["join"].get("worker") else []))
    file.rename(f"{file}.applied")
    info(f"Successfully applied {file}")
    if "cluster-agent" in changed:
        host.service("restart --no-block", "cluster-agent")


def watch():
    while True:
        for file in sorted(QUEUE.glob("*.yaml")):
            try:
                apply(file)
            except (ExitError, RetryError, OSError) as error:
                log("error", f"Failed to apply configuration file {file}: {error}")
        time.sleep(5)
