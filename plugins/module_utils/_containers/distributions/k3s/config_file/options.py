"""The `options` of a k3d file: k3s's arguments, the containers' limits, and how k3d itself would behave."""

from __future__ import annotations

import csv
import re
from collections.abc import Mapping
from typing import Any

from ....._core.errors import KubeError
from ....._k3s import settings
from ....._model.labels import parse_labels
from ....._model.node import Role
from ....._model.settings import Settings, merged_settings
from ....model.selectors import ALL
from ...config_files.reading import USUAL_TIMEOUT, Reading, unsupported
from ...config_files.schema import naming, needed
from .filters import BALANCER, Filters

_SECTIONS = {ALL: "all", Role.CONTROL_PLANE.value: "servers", Role.WORKER.value: "agents"}
# Servers must agree on these, so one that is given to any is given to all.
_SHARED = {*settings.FIXED, "disable"} - {"node-label", "node-taint", "snapshotter"}
_OUR_LABELS = re.compile(r"(k3s|k3d|evenkeel)\..*|app")
_ULIMITS = "core cpu data fsize locks memlock msgqueue nice nofile nproc rss rtprio rttime sigpending stack"
_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_SPAN = r"([0-9]+(?:\.[0-9]+)?)(ns|us|ms|s|m|h)"
_UNLIMITED = -1
_LEAST_MEMORY = 6 << 20
# The value that is not what we do, and why.
_NOT_OURS = {
    "disableLoadbalancer": (True, "every cluster has a balancer, so that it can grow and keep its address"),
    "disableImageVolume": (False, "there is no image volume, as the module evenkeel.kube.image needs none"),
    "disableRollback": (False, "a cluster that fails is kept, and the next run goes on from there"),
}


def read(data: Mapping[str, Any], nodes: Filters, reading: Reading) -> None:
    options = data.get("options", {})
    _k3s(options.get("k3s", {}), data.get("token", ""), nodes, reading)
    _k3d(options.get("k3d", {}), reading)
    _runtime(options.get("runtime", {}), reading)
    for field, entries in (("labels", data), ("options.runtime.labels", options.get("runtime", {}))):
        for index, entry in enumerate(entries.get("labels", ())):
            with naming(f"{field}[{index}]"):
                _container_label(needed(entry, "label"), nodes.select(entry.get("nodeFilters", ())), reading)
    kubeconfig = options.get("kubeconfig", {})
    switching = kubeconfig.get("switchCurrentContext")
    reading.options["merge_kubeconfig"] = kubeconfig.get("updateDefaultKubeconfig", switching)
    if switching is False:
        reading.cluster["switchCurrentContext"] = False


def _k3s(data: Mapping[str, Any], token: str, nodes: Filters, reading: Reading) -> None:
    words: dict[str, list[str]] = {
        Role.CONTROL_PLANE.value: [*([f"--token={token}"] if token else ()), *data.get("extraServerArgs", ())],
        Role.WORKER.value: [*data.get("extraAgentArgs", ())],
    }
    for key, part in (("extraArgs", "arg"), ("nodeLabels", "label")):
        for index, entry in enumerate(data.get(key, ())):
            with naming(f"options.k3s.{key}[{index}]"):
                word = needed(entry, part).strip()
                if part == "label":
                    ((name, value),) = parse_labels(dict([word.partition("=")[::2]])).items()
                    word = f"--node-label={name}={value}"
                selectors = [s for s in nodes.select(entry.get("nodeFilters", ())) if s != BALANCER]
                if not selectors:
                    reading.ignore(f"options.k3s.{key}[{index}]", "the balancer runs no k3s")
                for selector in selectors:
                    words.setdefault(selector, []).append(word)
    option: Settings = settings.parse(reading.given.get("k3s_config") or {})
    with naming("options.k3s, which is read as k3s_config is"):
        found = dict(settings.parse({name: _flags(words.get(key, [])) for key, name in _SECTIONS.items()}))
        for role in Role:
            shared, winning = dict(found.get(role.value, {})), option.get(role.value, {})
            for name in nodes.names[role]:
                own = settings.parse({_SECTIONS[role.value]: _flags(words.get(name, []))}).get(role.value, {})
                common = {key: own[key] for key in own if role is Role.CONTROL_PLANE and key in _SHARED}
                shared = merged_settings(shared, common)
                reading.give([name], "extraArgs", {k: v for k, v in own.items() if k not in {*common, *winning}})
            found[role.value] = shared
    reading.settings = {role: values for role, values in found.items() if values}


def _flags(given: list[str]) -> dict[str, Any]:
    words = [re.sub(r"^(--?[\w-]+)\s+", r"\1=", word.strip()) for word in given]
    for before, word in zip(["=", *words], words):
        if not word.startswith("-") and (not before.startswith("-") or "=" in before):
            raise KubeError("an argument neither starts with -- nor follows a flag that needs a value.")
    flags = settings.from_command([re.sub(r"^--no-deploy\b", "--disable", word) for word in words])
    # Every cluster of ours starts so.
    flags.pop("cluster-init", None)
    for key in flags:
        reason = settings.why_reserved(key)
        if reason:
            raise unsupported(f"k3s argument --{key}", reason)
    return flags


def _time(seconds: float, reading: Reading) -> None:
    """Lengthens the task's timeout to the file's, and never shortens it.

    k3d's timeout is for k3s to start. Ours is for the whole task, until DNS answers.
    """
    if reading.given["timeout"] != USUAL_TIMEOUT:
        return
    if seconds > USUAL_TIMEOUT:
        reading.seconds = seconds
    elif 0 < seconds < USUAL_TIMEOUT:
        reason = f"the task waits for more than k3d does, for up to {USUAL_TIMEOUT} s"
        reading.ignore("options.k3d.timeout", reason, "Set the option timeout for a shorter wait.")


def _k3d(data: Mapping[str, Any], reading: Reading) -> None:
    reading.options["wait"] = data.get("wait")
    if data.get("disableHostIPInjection"):
        reading.cluster["disableHostIPInjection"] = True
    for key, (value, reason) in _NOT_OURS.items():
        if data.get(key) is value:
            reading.ignore(f"options.k3d.{key}: {str(value).lower()}", reason)
    if data.get("nodeHookActions"):
        reading.ignore("options.k3d.nodeHookActions", "hooks are code of k3d's own")
    timeout = data.get("timeout", "").strip()
    if timeout not in ("", "0"):
        with naming("options.k3d.timeout"):
            if not re.fullmatch(f"(?:{_SPAN})+", timeout):
                raise KubeError(f"{timeout!r} is not a time such as 90s or 5m.")
        _time(sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_SPAN, timeout)), reading)
    for index, text in enumerate(data.get("loadbalancer", {}).get("configOverrides", ())):
        match = re.fullmatch(r"settings\.(workerConnections|defaultProxyTimeout)=([1-9][0-9]{0,5})", text.strip())
        if match:
            reading.cluster.setdefault("configOverrides", {})[match[1]] = int(match[2])
        else:
            reason = "HAProxy only takes a number for settings.workerConnections and settings.defaultProxyTimeout"
            reading.ignore(f"options.k3d.loadbalancer.configOverrides[{index}] ({text.partition('=')[0]})", reason)


def _runtime(data: Mapping[str, Any], reading: Reading) -> None:
    for role, key in ((Role.CONTROL_PLANE, "serversMemory"), (Role.WORKER, "agentsMemory")):
        with naming(f"options.runtime.{key}"):
            reading.give([role.value], key, _bytes(data[key]) if data.get(key) else 0)
    with naming("options.runtime.gpuRequest"):
        reading.give([ALL], "gpuRequest", _gpus(data["gpuRequest"]) if data.get("gpuRequest") else None)
    reading.give([ALL], "hostPidMode", data.get("hostPidMode"))
    for index, entry in enumerate(data.get("ulimits", ())):
        with naming(f"options.runtime.ulimits[{index}]"):
            if needed(entry, "name") not in _ULIMITS.split():
                raise KubeError(f"{entry['name']!r} is not one of {_ULIMITS.replace(' ', ', ')}.")
            soft, hard = needed(entry, "soft"), needed(entry, "hard")
            if hard != _UNLIMITED and (soft == _UNLIMITED or soft > hard):
                raise KubeError(f"the soft limit {soft} is above the hard limit {hard}.")
            reading.give([ALL], "ulimits", {entry["name"]: [soft, hard]})


def _container_label(text: str, selectors: list[str], reading: Reading) -> None:
    key, _equals, value = text.partition("=")
    if not key or _OUR_LABELS.fullmatch(key):
        raise KubeError(f"the label {key!r} is empty, or one by which k3d and we know a cluster's containers.")
    if BALANCER in selectors:
        reading.cluster.setdefault("runtime.labels of the loadbalancer", {})[key] = value
    reading.give((selector for selector in selectors if selector != BALANCER), "runtime.labels", {key: value})


def _bytes(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?) ?(?:([kmgt])i?)?b?", text.strip().lower())
    size = int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " ")) if match else 0
    if size < _LEAST_MEMORY:
        raise KubeError(f"{text!r} is not an amount of memory such as 512m or 2g.")
    return size


def _gpus(text: str) -> dict[str, Any]:
    """Translates the syntax of `docker run --gpus` into the engine's DeviceRequest."""
    try:
        fields = [field if "=" in field else f"count={field}" for field in next(csv.reader([" ".join(text.split())]))]
    except csv.Error as error:
        raise KubeError(f"it cannot be split into fields: {error}.") from error
    found = dict(field.partition("=")[::2] for field in fields)
    count = found.get("count", "0" if "device" in found else "1")
    if not found.keys() <= {"count", "device", "driver", "capabilities"} or not re.fullmatch("all|[0-9]{1,4}", count):
        raise KubeError(f"{text!r} is not all, a number, or fields of count, device, driver and capabilities.")
    return {
        "Driver": found.get("driver", ""),
        "Count": -1 if count == "all" else int(count),
        "DeviceIDs": [device for device in found.get("device", "").split(",") if device],
        "Capabilities": [sorted({"gpu", *found.get("capabilities", "gpu").split(",")})],
    }
