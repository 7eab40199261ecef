"""Comparing manifests with the live objects, and applying them on the server's side with a node's kubectl."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import Any

from ..._core.commands import Completed, last_lines
from ..._core.deadline import Deadline, NotYetError, in_parallel
from ..._core.errors import RefusalError, refusal
from ..._core.secrets import HIDDEN
from ..._model.manifests import Change, Comparison
from ..api import SYSTEM, Kube, Object
from . import workloads
from .sources import identity, name_of

# Runs kubectl with these arguments and this input.
Kubectl = Callable[[Sequence[str], bytes, Deadline], Completed]

_APPLY = ("apply", "--server-side", "--force-conflicts", "--field-manager=evenkeel")
_DEFINITION = "CustomResourceDefinition"
_SET_BY_THE_SERVER = ("managedFields", "resourceVersion", "generation", "uid", "creationTimestamp")
# What another object of the manifests, or a controller, may be about to provide.
_LACKING = re.compile(r"no matches for kind|ensure CRDs are installed|(namespaces|serviceaccount) \S+ not found")
_LACKING_SECONDS = 30
_ENDED = "kubectl was ended"
_UNAVAILABLE = re.compile(
    r"failed calling webhook|\((ServiceUnavailable|Timeout|ServerTimeout|TooManyRequests|Conflict)\)|etcdserver: "
    rf"|connection to the server|Unable to connect|unable to handle the request|failed to download openapi|{_ENDED}"
)
# The API's warnings, and kubectl's own log.
_ASIDE = re.compile(r"Warning:|[IWE][0-9]{4} ")
# Holds a digest of each Job that has finished and deletes itself, which would otherwise run again in every task.
_FINISHED_JOBS = "evenkeel-finished-jobs"


class Manifests:
    """The objects that a task gives, on a running cluster."""

    def __init__(self, objects: Sequence[Object], kube: Kube, kubectl: Kubectl, deadline: Deadline) -> None:
        self._objects = objects
        self._kube = kube
        self._kubectl = kubectl
        self._deadline = deadline

    def compare(self) -> Comparison:
        """Returns what applying would change, by a dry run. Refuses objects that the API rejects."""
        live = self._live()
        finished = self._finished_jobs() if any(map(_deletes_itself, self._objects)) else {}
        existing = [item for item in self._objects if _among(live, item)]
        missing = [item for item in self._objects if not _among(live, item) and _digest(item) not in finished]
        # Apart, since kubectl prints nothing after an error, and the missing ones may need each other.
        (applied, errors), (_created, more_errors) = in_parallel(
            lambda objects: self._run((*_APPLY, "--dry-run=server"), objects), (existing, missing)
        )
        changes = list(as_new(missing).changes)
        for item in existing:
            now, then = _among(live, item), _among(applied, item)
            if now is None or then is None or _content(now) != _content(then):
                changes.append(Change(item, name_of(item), *_shown(now, then or item)))
        definitions = [change for change in changes if change.wanted["kind"] == _DEFINITION]
        # What the present definition rejects, the new one may accept.
        if not any(change.before for change in definitions):
            _check_accepted([*errors, *more_errors])
        return Comparison(tuple(changes), ready=not any(map(workloads.why_not_ready, live.values())))

    def apply(self) -> None:
        """Applies the objects that differ. One that needs another, or a webhook of theirs, is tried until it works."""

        def turn(item: Object) -> int:
            # A Job that deletes itself must not be tried again along with others.
            return 0 if item["kind"] in ("Namespace", _DEFINITION) else 1 if _deletes_itself(item) else 2

        pending = {identity(change.wanted) for change in self.compare().changes}
        ordered = sorted((item for item in self._objects if identity(item) in pending), key=turn)
        for _turn, objects in groupby(ordered, turn):
            self._apply(list(objects))

    def await_ready(self) -> None:
        watch = workloads.PodWatch(self._kube, self._deadline)
        self._deadline.poll(lambda: watch.check_ready(list(self._live().values())), "the manifests to be ready")
        self._note_finished_jobs()

    def _apply(self, objects: Sequence[Object]) -> None:
        watch, patience = workloads.PodWatch(self._kube, self._deadline), Deadline(_LACKING_SECONDS)

        def apply() -> None:
            nonlocal patience
            _applied, errors = self._run(_APPLY, objects)
            if not errors:
                return
            _check_accepted(errors)
            try:
                watch.check_ready(list(self._live().values()))
            except NotYetError as reason:
                # What is lacking may come from a workload that has yet to start.
                patience = Deadline(_LACKING_SECONDS)
                raise NotYetError(f"{reason}. {errors[0]}") from reason
            raise NotYetError(errors[0]) if patience.remaining else _rejected(errors)

        self._deadline.poll(apply, "the API to take the manifests", 1)

    def _live(self) -> dict[Any, Object]:
        """Returns those of the objects that exist."""

        def get() -> dict[Any, Object]:
            found, errors = self._run(("get", "--ignore-not-found"), self._objects)
            _check_accepted(errors)
            if unavailable := [line for line in errors if not _LACKING.search(line)]:
                raise NotYetError(unavailable[-1])
            return found

        return self._deadline.poll(get, "the API")

    def _run(self, arguments: Sequence[str], objects: Sequence[Object]) -> tuple[dict[Any, Object], list[str]]:
        """Returns the objects that kubectl printed, and its errors. It goes on after an error with one object."""
        if not objects:
            return {}, []
        # As separate documents: an unknown kind in a List would fail all of it.
        documents = "\n".join(json.dumps(item) for item in objects).encode()
        done = self._kubectl([*arguments, "--output=json", "--filename=-"], documents, self._deadline)
        reply: Object = json.loads(done.text) if done.text.strip() else {"kind": "List", "items": []}
        printed = reply["items"] if reply["kind"] == "List" else [reply]
        errors = [line for line in done.stderr.splitlines() if line.strip() and not _ASIDE.match(line)]
        return {identity(item): item for item in printed}, (errors or [_ENDED]) if done.status else []

    def _finished_jobs(self) -> Mapping[str, str]:
        return (self._kube.get(f"{SYSTEM}/configmaps/{_FINISHED_JOBS}", self._deadline) or {}).get("data") or {}

    def _note_finished_jobs(self) -> None:
        jobs = {_digest(item): name_of(item) for item in self._objects if _deletes_itself(item)}

        def add(config_map: Object) -> None:
            others = {key: name for key, name in config_map.get("data", {}).items() if name not in jobs.values()}
            config_map["data"] = {**others, **jobs}

        if jobs and not self._kube.update(f"{SYSTEM}/configmaps/{_FINISHED_JOBS}", add, self._deadline):
            new = {"metadata": {"name": _FINISHED_JOBS}, "data": jobs}
            self._kube.create(f"{SYSTEM}/configmaps", new, self._deadline)


def as_new(objects: Sequence[Object]) -> Comparison:
    """Returns the comparison with a cluster that cannot be asked."""
    return Comparison(tuple(Change(item, name_of(item), *_shown(None, item)) for item in objects), ready=False)


def _among(found: Mapping[Any, Object], item: Object) -> Object | None:
    # The API drops the namespace that a manifest gives to an object that has none.
    unscoped = found.get(identity({**item, "metadata": {"name": item["metadata"]["name"]}}))
    return found.get(identity(item)) or (unscoped if unscoped and "namespace" not in unscoped["metadata"] else None)


def _check_accepted(errors: Sequence[str]) -> None:
    """Refuses for the errors that no other object and no wait can mend."""
    lasting = [line for line in errors if not (_LACKING.search(line) or _UNAVAILABLE.search(line))]
    if lasting:
        raise _rejected(lasting)


def _rejected(errors: Sequence[str]) -> RefusalError:
    said = last_lines("\n".join(errors).replace(' from "STDIN"', ""), 10)
    return refusal("bad_manifest", f"The API rejects the manifests:\n{said}", "Correct them.")


def _content(item: Object) -> Object:
    metadata = {key: value for key, value in item["metadata"].items() if key not in _SET_BY_THE_SERVER}
    return {**{key: value for key, value in item.items() if key != "status"}, "metadata": metadata}


def _shown(before: Object | None, after: Object) -> tuple[Object | None, Object]:
    """Returns both for a diff. Of a Secret's values, it shows only which of them change."""
    old, new = _content(before) if before else None, _content(after)
    if after["kind"] != "Secret":
        return old, new

    def masked(item: Object, changed: Callable[[str, object], bool]) -> Object:
        values = {
            field: {key: HIDDEN + (" (changed)" if changed(key, value) else "") for key, value in item[field].items()}
            for field in ("data", "stringData")
            if isinstance(item.get(field), dict)
        }
        # `kubectl apply` leaves a copy of the values in an annotation.
        metadata = {key: value for key, value in item["metadata"].items() if key != "annotations"}
        return {**item, **values, "metadata": metadata}

    earlier = (old or {}).get("data") or {}
    return old and masked(old, lambda *_: False), masked(new, lambda key, value: earlier.get(key, value) != value)


def _deletes_itself(item: Object) -> bool:
    return item["kind"] == "Job" and "ttlSecondsAfterFinished" in (item.get("spec") or {})


def _digest(item: Object) -> str:
    return hashlib.sha256(json.dumps(item, sort_keys=True).encode()).hexdigest()
