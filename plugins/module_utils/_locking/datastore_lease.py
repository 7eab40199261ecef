"""The lock on a datastore's members. It is kept in the datastore, the one thing that all its hosts share."""

from __future__ import annotations

import base64
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from .._core.deadline import Deadline, NotYetError, attempt
from .._core.errors import DeadlineError
from .._kube.api import Kube, Object
from .._kube.etcd.client import Etcd
from .._kube.etcd.gateways import EtcdError, Gateway, Reply, RetryableEtcdError
from .leases import Lease, Tell, holder, holding, taken_by

KEY = "/evenkeel.kube/members"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
NAME = "evenkeel-members"
_SUBJECT = "evenkeel.kube/subject"
_RENEWAL = "evenkeel.kube/renewal"
_WHAT = "the datastore's member list"
_CALL_SECONDS = 5
# The election that another task's step has just set off must not pass for a datastore that is down.
_ELECTION_SECONDS = 12


@contextmanager
def lock_in_etcd(etcd: Etcd, deadline: Deadline, tell: Tell) -> Iterator[None]:
    """Holds the lock in etcd. Without quorum it takes none: there is no quorum to lose, and etcd accepts no key."""
    store = etcd.observe(deadline)
    if len(store.voters) > 1 and not store.quorum:
        store = etcd.observe_when_stable(deadline.within(_ELECTION_SECONDS))
    lease = EtcdLease(etcd.gateways_of_voters(store))
    with holding(lease, _WHAT, deadline, tell) if store.quorum else nullcontext():
        yield


@contextmanager
def lock_in_api(kube: Kube, subject: str, deadline: Deadline, tell: Tell) -> Iterator[None]:
    """Holds the lock as a Lease, for a datastore that only Kubernetes can write to. `subject` is the step's node.

    It takes none if the API is down, because a host must still be able to restart it.
    """

    def answers() -> bool:
        kube.request_once("GET", f"{LEASES}/{NAME}", patience)
        return True

    patience = deadline.within(_ELECTION_SECONDS)
    up = attempt(lambda: patience.poll(answers, "the API"))
    with holding(KubeLease(kube, subject), _WHAT, deadline, tell) if up else nullcontext():
        yield


class EtcdLease(Lease):
    """A key in etcd that is bound to one of etcd's own leases.

    It lapses while the holder restarts its own member. That is safe, as the next task finds that member down.
    """

    def __init__(self, voters: Sequence[Gateway]) -> None:
        self._voters = list(voters)
        self._id = ""

    def take(self, deadline: Deadline) -> None:
        key = _encoded(KEY)
        try:
            self._id = self._id or self._post("/v3/lease/grant", {"TTL": str(self.seconds)}, deadline)["ID"]
            reply = self._post(
                "/v3/kv/txn",
                {
                    "compare": [{"key": key, "target": "CREATE", "result": "EQUAL", "create_revision": "0"}],
                    "success": [{"request_put": {"key": key, "value": _encoded(holder()), "lease": self._id}}],
                    "failure": [{"request_range": {"key": key}}],
                },
                deadline,
            )
        except EtcdError as error:
            if "lease not found" in str(error):
                self._id = ""
                raise NotYetError(str(error)) from error
            # Under an alarm etcd takes no key, and removing a member may be the cure.
            if "space exceeded" in str(error) or "corrupt cluster" in str(error):
                return
            raise
        entry = {} if reply.get("succeeded") else reply["responses"][0]["response_range"]["kvs"][0]
        # A request that timed out may still have made it ours.
        if entry and entry.get("lease") != self._id:
            # So that it does not take the lock with a lease that is about to lapse.
            self.renew(deadline)
            raise taken_by(base64.b64decode(entry.get("value", "")).decode(errors="replace"))

    def renew(self, deadline: Deadline) -> None:
        if self._id:
            self._post("/v3/lease/keepalive", {"ID": self._id}, deadline)

    def release(self, deadline: Deadline) -> None:
        lease, self._id = self._id, ""
        if lease:
            self._post("/v3/lease/revoke", {"ID": lease}, deadline)

    def _post(self, path: str, body: Reply, deadline: Deadline) -> Reply:
        """Sends a request to the first voter that answers, since any of them may be the one that is being removed."""
        for gateway in self._voters.copy():
            try:
                return gateway.post(path, body, deadline.within(_CALL_SECONDS))
            except (RetryableEtcdError, DeadlineError):
                self._voters = [*(other for other in self._voters if other is not gateway), gateway]
        raise RetryableEtcdError("no voter answers")


class KubeLease(Lease):
    """A Lease object in kube-system.

    A step that stops its own API cannot release it, so the next step about the same node takes it over at once.
    """

    def __init__(self, kube: Kube, subject: str) -> None:
        self._kube, self._subject, self._own = kube, subject, secrets.token_hex(8)
        # Clocks differ, so a lease has lapsed once we ourselves have seen it unchanged for long enough.
        self._seen = ("", 0.0)
        self._renewals = 0

    def take(self, deadline: Deadline) -> None:
        found = self._kube.request_once("GET", f"{LEASES}/{NAME}", deadline)
        if found is None:
            if self._kube.request_once("POST", LEASES, deadline, self._ours({"name": NAME})) is None:
                raise taken_by("")
            return
        metadata, other = found["metadata"], found.get("spec", {}).get("holderIdentity")
        if metadata["resourceVersion"] != self._seen[0]:
            self._seen = (metadata["resourceVersion"], time.monotonic())
        lapsed = time.monotonic() - self._seen[1] > self.seconds
        if other and not lapsed and metadata.get("annotations", {}).get(_SUBJECT) != self._subject:
            raise taken_by(other)
        if self._kube.request_once("PUT", f"{LEASES}/{NAME}", deadline, self._ours(metadata)) is None:
            raise NotYetError("its Lease has just been deleted")

    def renew(self, deadline: Deadline) -> None:
        self._renewals += 1
        self._replace_own(deadline, held=True)

    def release(self, deadline: Deadline) -> None:
        self._replace_own(deadline, held=False)

    def _replace_own(self, deadline: Deadline, *, held: bool) -> None:
        metadata = (self._kube.request_once("GET", f"{LEASES}/{NAME}", deadline) or {}).get("metadata", {})
        if metadata.get("annotations", {}).get(_RENEWAL, "").startswith(self._own):
            lease = self._ours(metadata)
            self._kube.request_once("PUT", f"{LEASES}/{NAME}", deadline, lease if held else {**lease, "spec": {}})

    def _ours(self, metadata: Object) -> Object:
        annotations = {_SUBJECT: self._subject, _RENEWAL: f"{self._own}-{self._renewals}"}
        return {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {**metadata, "annotations": annotations},
            "spec": {"holderIdentity": holder(), "leaseDurationSeconds": self.seconds},
        }


def _encoded(text: str) -> str:
    return base64.b64encode(text.encode(errors="replace")).decode()
