"""Enables and disables add-ons. MicroK8s forgets their arguments, so a ConfigMap of ours keeps a digest of them."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ....._core.commands import last_lines
from ....._core.deadline import Deadline, NotYetError, attempt
from ....._core.errors import DeadlineError, KubeError, Problem, RefusalError
from ....._kube.api import SYSTEM, Kube, Object
from ....._kube.dns.coredns import CoreDns
from ....._kube.dns.records import DnsConfig
from ....model.facts import arguments_digest
from ....system.host import Host
from ....system.packages import proxy_variables
from ..layout import COMMAND
from . import rbac, sudo
from .snapd import Snapd

_MAPS = f"{SYSTEM}/configmaps"
_CONFIG_MAP = "evenkeel-addons"
# No add-on has a dot in its name.
_RECORDS = "coredns.records"
_COREFILE = "coredns.corefile"
# The servers that the root zone forwards to, which are all that the arguments of dns put into a Corefile.
_FORWARDERS = re.compile(r"(?ms)(^\.(?::53)?\s*\{.*?^[ \t]*forward[ \t]+\.[ \t]+)([^{#\n]*[^{#\s])")
_UNFINISHED = "unfinished"
# Disabling these deletes volumes, or the objects that describe them.
_HOLD_DATA = frozenset(
    {"hostpath-storage", "storage", "registry", "observability", "prometheus", "minio", "mayastor", "rook-ceph"}
    | {"openebs", "nfs", "cloudnative-pg", "cert-manager", "kube-ovn", "fluentd", "portainer", "argocd"}
)
# These change only the node on which they are enabled, and their status is a file there.
HARDENING = "cis-hardening"
OF_A_NODE = (HARDENING, "host-access", "community")
_STATUS_SECONDS = 30
_EFFECT_SECONDS = 180


def data_problem(name: str, current: str | None, arguments: Sequence[str] | None) -> Problem | None:
    """Returns a problem if new arguments would mean disabling an add-on that holds data.

    `current` is the digest of the enabled add-on's arguments, "" if they are not known, or None if it is disabled.
    """
    if _without_repository(name) not in _HOLD_DATA or arguments is None or current in (None, _UNFINISHED):
        return None
    if current == arguments_digest(arguments) or not (current or arguments):
        return None
    message = f"The add-on {name} takes new arguments only by being disabled, which may delete its data."
    remedy = f"Give it {'the arguments it had' if current else 'as true'} or, if its data may go, as false for one run."
    return Problem("addon_holds_data", message, remedy)


def renamed_problem(name: str, current: str | None, arguments: Sequence[str] | None) -> Problem | None:
    """Returns a problem if prometheus is to be enabled, unless an old release of MicroK8s has done that."""
    if name != "prometheus" or arguments is None or (current is not None and current != _UNFINISHED):
        return None
    message = "The add-on prometheus only enables observability, and never shows as enabled itself."
    return Problem("bad_variable", message, "Write observability in its place.")


class Addons:
    def __init__(self, host: Host, kube: Kube, deadline: Deadline) -> None:
        self._host = host
        self._kube = kube
        self._deadline = deadline

    def enabled(self) -> dict[str, str]:
        """Returns the enabled add-ons, each with the digest of its arguments, or "" if we did not enable it.

        While no Node is Ready and uncordoned, `microk8s status` lists none, and only our ConfigMap can tell.
        """
        stored, states = self._stored(), attempt(self._states)
        if states is None:
            names = (*(key for key in stored if "." not in key), *OF_A_NODE)
            states = {name: self._key(name) in stored for name in names}
        return {name: self._digest(stored, name) for name, enabled in states.items() if enabled}

    def set(self, name: str, arguments: Sequence[str] | None) -> bool:
        """Enables an add-on, or disables it if `arguments` is None. Returns whether that was a change."""
        states = self._deadline.within(_EFFECT_SECONDS).poll(self._states, "MicroK8s to list its add-ons", 2)
        if name not in states and arguments is not None:
            hint = "" if states.get("community", True) else " For one of the community's, list `community` before it."
            raise KubeError(f"This MicroK8s has no add-on {name}.{hint}")
        current = self._digest(self._stored(), name) if states.get(name) else None
        desired = None if arguments is None else arguments_digest(arguments)
        if current == desired or (current == "" and arguments is not None and not arguments):
            return False
        problem = renamed_problem(name, current, arguments) or data_problem(name, current, arguments)
        if problem:
            raise RefusalError(problem)
        sudo.check(self._host)
        self._store({self._key(name): _UNFINISHED, **self._records_to_keep(), **self._corefile_to_keep(name)})
        # Starting over would lose data or, with RBAC, allow everything for a while.
        if current is not None and (arguments is None or _without_repository(name) not in {*_HOLD_DATA, rbac.ADDON}):
            self._switch("disable", name, ())
        if arguments is not None:
            self._switch("enable", name, arguments)
        self._restore_coredns()
        self._store({self._key(name): desired})
        return True

    def _key(self, name: str) -> str:
        """Returns the key of an add-on's digest in our ConfigMap."""
        return f"{name}.{self._host.hostname()}" if name in OF_A_NODE else _without_repository(name)

    def _digest(self, stored: Mapping[str, str], name: str) -> str:
        # A ConfigMap from an earlier release has one digest for all nodes.
        return stored.get(self._key(name), stored.get(_without_repository(name), ""))

    def _states(self) -> dict[str, bool]:
        """Returns whether each add-on is enabled, by name and, outside the core repository, also as REPOSITORY/NAME."""
        done = self._host.run(
            [COMMAND, "status", "--format", "short"], self._deadline.within(_STATUS_SECONDS), check=False
        )
        states: dict[str, bool] = {}
        for title, state in re.findall(r"(?m)^ *(\S+): (enabled|disabled)$", done.text):
            for name in (_without_repository(title), title.removeprefix("core/")):
                states[name] = states.get(name, False) or state == "enabled"
        if not states:
            raise NotYetError(f"no Node is both Ready and uncordoned ({last_lines(done.text or done.stderr, 1)})")
        return states

    def _switch(self, verb: str, name: str, arguments: Sequence[str]) -> None:
        """Runs `microk8s enable` or `disable`, and waits until the status shows it.

        The exit status proves little: `disable hostpath-storage` ends with 1 because it keeps the data.
        """
        proxy = Snapd(self._host, self._deadline).proxy()
        env = proxy_variables({**proxy, "NO_PROXY": self._no_proxy(proxy)})
        done = self._host.run([COMMAND, verb, name, *arguments], self._deadline, check=False, env=env)
        said = f"{done.text}\n{done.stderr}"
        values = (value for word in (*arguments, *proxy.values()) for value in (word, word.partition("=")[2]))
        for value in sorted(filter(None, values), key=len, reverse=True):
            said = said.replace(value, "...")
        failure = f"microk8s {verb} {name} did not take effect. It said:\n{last_lines(said)}"
        if done.status and verb == "enable":
            raise KubeError(failure)

        def took_effect() -> None:
            if self._states().get(name, False) != (verb == "enable"):
                raise NotYetError("its status has not changed")

        try:
            self._deadline.within(_EFFECT_SECONDS).poll(took_effect, name, 1)
        except DeadlineError as error:
            raise KubeError(failure) from error

    def _no_proxy(self, proxy: Mapping[str, str]) -> str:
        """Returns NO_PROXY with the Nodes' addresses, since an add-on sends its flags to each node's cluster agent."""
        given = proxy.get("NO_PROXY") or os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
        if given == "*":
            return given
        nodes = self._kube.items("/api/v1/nodes", self._deadline)
        listed = (entry for node in nodes for entry in node.get("status", {}).get("addresses", ()))
        return ",".join(filter(None, (given, *(entry["address"] for entry in listed if entry["type"] == "InternalIP"))))

    def _records_to_keep(self) -> dict[str, str]:
        """Returns the ConfigMap's entry that saves the host records of CoreDNS.

        Disabling or enabling dns, as other add-ons may do too, resets the Corefile that holds them.
        """
        records = CoreDns(self._kube).read(self._deadline).records if self._has_coredns() else {}
        return {_RECORDS: json.dumps({**self._kept_records(), **records})} if records else {}

    def _corefile_to_keep(self, name: str) -> dict[str, str]:
        """Returns the ConfigMap's entry that saves the Corefile before dns is switched.

        One that an earlier try has saved stays, since the cluster may have the add-on's own by now.
        """
        resets = _without_repository(name) == "dns" and _COREFILE not in self._stored() and self._has_coredns()
        return {_COREFILE: CoreDns(self._kube).read(self._deadline).corefile} if resets else {}

    def _restore_coredns(self) -> None:
        """Restores the kept Corefile, with the forwarders of the new one, and the kept host records."""
        kept, corefile, coredns = self._kept_records(), self._stored().get(_COREFILE), CoreDns(self._kube)
        if not (kept or corefile) or not self._has_coredns():
            return

        def restore(config: DnsConfig) -> DnsConfig:
            if corefile:
                config = replace(config, corefile=_with_forwarders_of(config.corefile, corefile))
            records = {**kept, **config.records}
            return config if records == config.records else config.with_records(records)

        before, after = coredns.edit(restore, self._deadline)
        if after != before:
            # The pods have only just been made, and would take up to two minutes to reload.
            coredns.delete_pods(self._deadline)
        self._store({_RECORDS: None, _COREFILE: None})

    def _kept_records(self) -> dict[str, tuple[str, ...]]:
        return {name: tuple(addresses) for name, addresses in json.loads(self._stored().get(_RECORDS, "{}")).items()}

    def _has_coredns(self) -> bool:
        return self._kube.get(f"{_MAPS}/coredns", self._deadline) is not None

    def _stored(self) -> dict[str, str]:
        return dict((self._kube.get(f"{_MAPS}/{_CONFIG_MAP}", self._deadline) or {}).get("data") or {})

    def _store(self, changes: Mapping[str, str | None]) -> None:
        def edit(stored: Object) -> None:
            merged = {**(stored.get("data") or {}), **changes}
            stored["data"] = {key: value for key, value in merged.items() if value is not None}

        self._kube.create(_MAPS, {"metadata": {"name": _CONFIG_MAP}}, self._deadline)
        self._kube.update(f"{_MAPS}/{_CONFIG_MAP}", edit, self._deadline)


def _with_forwarders_of(new: str, old: str) -> str:
    forwarders = _FORWARDERS.search(new)
    return _FORWARDERS.sub(lambda found: found[1] + forwarders[2], old, count=1) if forwarders else old


def _without_repository(name: str) -> str:
    return name.rpartition("/")[2]
