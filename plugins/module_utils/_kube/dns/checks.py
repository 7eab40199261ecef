"""Checking that CoreDNS starts on its stored configuration, and that its pods and its Service give the records."""

from __future__ import annotations

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from itertools import islice

from ..._core.commands import last_lines
from ..._core.deadline import Deadline, NotYetError, attempt, in_parallel
from ..._core.errors import DeadlineError, refusal
from ..._core.names import host_and_port
from ..api import Object
from ..nodes import is_ready
from .client import Lookup, Server
from .coredns import PODS, CoreDns
from .corefile import DNS_PORT
from .layout import coredns_container, service_port
from .matching import Records, looks_like_address, query_for, target_of

_SPARE_LABEL = "evenkeel.kube/coredns-trial"
_SPARE_SECONDS = 120
_SERVICE_SECONDS = 30
_LOOKUP_SECONDS = 20
# A node starts programs for each name, so a thousand would not be answered in that time.
_NAMES_PER_LOOKUP = 60
_CLEAN_UP_SECONDS = 5


class _WrongAnswerError(NotYetError):
    """The server answered, but not with the record."""


class _NoTargetError(_WrongAnswerError):
    """The server knows the alias, but has no address for its target."""


class Checks:
    """Asks CoreDNS's pods, its Service or a spare pod for records, and remembers the answers that were right."""

    def __init__(self, coredns: CoreDns, lookup: Lookup, *, on_node: bool) -> None:
        self.coredns = coredns
        self._lookup = lookup
        # A node can dial the Service's address. A port forward only reaches a pod.
        self._on_node = on_node
        self._confirmed: dict[str, set[str]] = {}

    def try_config(self, records: Records, deadline: Deadline) -> None:
        """Starts a spare CoreDNS on the stored configuration, and refuses if it dies or does not give the records.

        A running CoreDNS keeps its old configuration when it rejects a new one, and only its successor would fail.
        """

        def ask(server: Server) -> None:
            try:
                self._ask(server, records, {}, deadline)
            except _NoTargetError as error:
                remedy = "Correct that name, or create what it names first. A Service is NAME.NAMESPACE.svc."
                raise refusal("alias_unresolved", f"CoreDNS {error}.", remedy) from error
            except _WrongAnswerError as error:
                message = f"Another rule of CoreDNS takes the record's queries: a spare CoreDNS {error}."
                remedy = "Look for a rewrite, template, acl or view rule that covers the name."
                raise refusal("record_shadowed", message, remedy) from error

        self._service(deadline)
        with self._spare(self._spare_pod(deadline), deadline) as spare:
            try:
                # CoreDNS reports that it is ready a moment before it listens for queries.
                deadline.within(_LOOKUP_SECONDS).poll(lambda: ask(spare), "a spare CoreDNS to answer", 0.15)
            except DeadlineError as error:
                # A network policy may cut the spare pod off for good. The real pods are asked next, unless it died.
                pod = self.coredns.kube.get(f"{PODS}/{spare.pod}", deadline) or {}
                if pod.get("status", {}).get("phase") == "Failed":
                    remedy = "Look for a rewrite rule or an ExternalName Service that leads an alias back to itself."
                    message = "A spare CoreDNS crashed when it was asked for the records."
                    raise refusal("coredns_rejected", message, remedy) from error

    def check_pods(self, present: Records, gone: Records, deadline: Deadline) -> None:
        """Asks every ready pod once, on the port that the Service sends queries to."""

        def ask(pod: Object) -> None:
            server = self._server(pod, deadline)
            try:
                self._ask(server, present, gone, deadline)
            except _WrongAnswerError as error:
                raise NotYetError(f"{server.pod} {error}") from error

        in_parallel(ask, self._ready_pods(deadline))

    def addresses(self, names: Sequence[str], deadline: Deadline) -> dict[str, tuple[str, ...]]:
        """Returns the addresses that pods get for these names now."""
        server = self._server(self._ready_pods(deadline)[0], deadline)
        answers = self._answers(server, names, deadline)
        return {name: tuple(sorted(filter(looks_like_address, found))) for name, found in answers}

    def await_pods(self, present: Records, gone: Records, deadline: Deadline) -> None:
        deadline.poll(lambda: self.check_pods(present, gone, deadline), "CoreDNS to serve the change")

    def await_service(self, records: Records, deadline: Deadline) -> None:
        """Asks at the Service's address, as a pod does. A few names do, once every pod behind it gives them all."""
        service = self._service(deadline)
        name, address = service["metadata"]["name"], service["spec"]["clusterIP"]
        sample = dict(islice(records.items(), 3))

        def await_answers(server: Server) -> None:
            limit = deadline.within(_SERVICE_SECONDS)
            try:
                limit.poll(lambda: self._ask(server, sample, {}, limit), f"the Service {name} at {address}")
            except DeadlineError as error:
                message = f"CoreDNS has the records, but pods do not get them. {error}"
                raise refusal("dns_down", message, "Check kube-proxy and the Service's endpoints.") from error

        # Lookups use TCP, which some Services leave out.
        if self._on_node and service_port(service, "TCP"):
            await_answers(Server(address))
            return
        port = self.coredns.layout(deadline).ports.target
        with self._spare(_as_relay(self._spare_pod(deadline), address, port), deadline) as relay:
            await_answers(relay)

    def _ready_pods(self, deadline: Deadline) -> list[Object]:
        pods = list(filter(is_ready, self.coredns.pods(deadline)))
        if not pods:
            raise NotYetError("no CoreDNS pod is ready")
        return pods

    def _service(self, deadline: Deadline) -> Object:
        service = self.coredns.service(deadline)
        if service is None:
            message = "kube-system has no DNS Service, so pods cannot reach CoreDNS."
            raise refusal("dns_down", message, "Create the Service kube-dns, or set wait: false.")
        return service

    def _server(self, pod: Object, deadline: Deadline) -> Server:
        return Server(pod["status"]["podIP"], pod["metadata"]["name"], self.coredns.layout(deadline).ports.target)

    def _ask(self, server: Server, present: Records, gone: Records, deadline: Deadline) -> None:
        """Raises _WrongAnswerError unless the server gives the `present` records and none that are `gone`.

        It skips the names that this server has answered correctly before.
        """
        confirmed = self._confirmed.setdefault(server.pod or server.address, set())
        names = [name for name in (*present, *gone) if name not in confirmed]
        for name, found in self._answers(server, names, deadline):
            if _gives(found, gone[name]) if name in gone else not _gives(found, present[name]):
                raise _WrongAnswerError(f"answers {', '.join(sorted(found)) or 'nothing'} for {name}")
            if name in present and (target := target_of(present[name])) and found == {target}:
                raise _NoTargetError(f"finds no address for {target}, the value of {name}")
            confirmed.add(name)

    def _answers(self, server: Server, names: Sequence[str], deadline: Deadline) -> Iterator[tuple[str, set[str]]]:
        for start in range(0, len(names), _NAMES_PER_LOOKUP):
            batch = names[start : start + _NAMES_PER_LOOKUP]
            found = self._lookup(server, list(map(query_for, batch)), deadline.within(_LOOKUP_SECONDS))
            yield from ((name, found[query_for(name)]) for name in batch)

    def _spare_pod(self, deadline: Deadline) -> Object:
        """Returns a copy of a CoreDNS pod without its labels, so that it takes no traffic."""
        pods = self.coredns.pods(deadline)
        if not pods:
            raise refusal("dns_down", "CoreDNS has no pod on a working node.", "Start it, or set wait: false.")
        # The newest pod has the current spec, and a ready one is on a node that works.
        spec, node = deepcopy(pods[0]["spec"]), max(pods, key=is_ready)["spec"]["nodeName"]
        spec.update(restartPolicy="Never", activeDeadlineSeconds=_SPARE_SECONDS, hostNetwork=False)
        spec.update(nodeName=node, affinity=None)
        listening = {"tcpSocket": {"port": self.coredns.layout(deadline).ports.target}}
        for container in spec["containers"]:
            container.update(terminationMessagePolicy="FallbackToLogsOnError", resources={}, livenessProbe=None)
            for port in container.get("ports", ()):
                port.pop("hostPort", None)
            probe = container.get("readinessProbe") or listening
            container["readinessProbe"] = {**probe, "initialDelaySeconds": 0, "periodSeconds": 1}
        metadata = {"name": f"evenkeel-coredns-trial-{secrets.token_hex(3)}", "labels": {_SPARE_LABEL: "1"}}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}

    @contextmanager
    def _spare(self, pod: Object, deadline: Deadline) -> Iterator[Server]:
        """Runs the pod for the length of the block, which starts once it is ready."""
        kube, path = self.coredns.kube, f"{PODS}/{pod['metadata']['name']}"
        for left in kube.items(f"{PODS}?labelSelector={_SPARE_LABEL}", deadline):
            # A killed run left it behind. Any other is still being watched by its run.
            if left["status"].get("reason") == "DeadlineExceeded":
                kube.delete(f"{PODS}/{left['metadata']['name']}", deadline)

        def started() -> Server:
            found = kube.request_once("GET", path, deadline) or {}
            status = found.get("status", {})
            containers = status.get("containerStatuses", ())
            for container in containers:
                if "terminated" in container["state"]:
                    said = last_lines(container["state"]["terminated"].get("message", ""), 3) or "nothing"
                    layout = self.coredns.layout(deadline)
                    maps = " or ".join(filter(None, (layout.config_map, layout.custom_map)))
                    message = f"A spare CoreDNS does not start on the configuration. It said: {said}"
                    raise refusal("coredns_rejected", message, f"Correct that in the ConfigMap {maps}.")
            if not containers or not all(container["ready"] for container in containers) or "podIP" not in status:
                raise NotYetError(status.get("message") or f"it is {status.get('phase', 'missing')}")
            return self._server(found, deadline)

        try:
            kube.create(PODS, pod, deadline)
            yield deadline.within(_SPARE_SECONDS).poll(started, "a spare CoreDNS to start", 0.15)
        finally:
            attempt(lambda: kube.delete(f"{path}?gracePeriodSeconds=0", deadline.overtime(_CLEAN_UP_SECONDS)))


def _gives(found: set[str], value: Sequence[str]) -> bool:
    """Whether an answer comes from a record with this value. A target's addresses may differ at each query."""
    return target_of(value) in found or found == set(value)


def _as_relay(pod: Object, address: str, port: int) -> Object:
    """Makes a spare CoreDNS pass every query to the Service over UDP. This needs no other image."""
    corefile = f".:{port} {{\n  forward . {host_and_port(address, DNS_PORT)} {{\n    prefer_udp\n  }}\n}}\n"
    # An annotation can be mounted as a file, and goes away with the pod.
    item = {"path": "Corefile", "fieldRef": {"fieldPath": "metadata.annotations['evenkeel.kube/corefile']"}}
    container = coredns_container(pod["spec"])
    container.update(
        command=[word for word in container.get("command", ())[:1] if word.endswith("coredns")],
        args=["-conf", "/relay/Corefile"],
        volumeMounts=[{"name": "relay", "mountPath": "/relay"}],
        readinessProbe={"tcpSocket": {"port": port}, "periodSeconds": 1},
        startupProbe=None,
    )
    volumes = [{"name": "relay", "downwardAPI": {"items": [item]}}]
    pod["spec"].update(containers=[container], initContainers=[], volumes=volumes)
    pod["metadata"]["annotations"] = {"evenkeel.kube/corefile": corefile}
    return pod
