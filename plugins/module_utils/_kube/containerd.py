"""Listing, loading, tagging and removing the images of one node, through its own ctr."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import wait
from dataclasses import dataclass

from .._core.commands import CommandError, Completed, last_lines
from .._core.deadline import Deadline, attempt, in_background
from .._core.errors import KubeError
from .._model.images import Document, Held, digests_of

_ANSWER_SECONDS = 30
_WATCH_SECONDS = 5


@dataclass(frozen=True)
class Containerd:
    node: str
    architecture: str
    # Each takes ctr's arguments.
    run: Callable[[Sequence[str], Deadline], Completed]
    feed: Callable[[Sequence[str], Deadline, Iterable[bytes]], Completed]

    def held(self, looked_up: Collection[str], deadline: Deadline) -> dict[str, Held]:
        """Returns the node's images by name. Those in `looked_up` come with the digests of their contents."""

        def read(digest: str) -> Document | None:
            try:
                return dict(json.loads(self._ask(["content", "get", digest], deadline)))
            except CommandError:
                return None

        rows = [line.split() for line in self._ask(["images", "list"], deadline).splitlines()[1:]]
        targets = {row[0]: row[2] for row in rows if row[2:]}
        inner = {t: digests_of(t, read, self.architecture) for t in {targets[n] for n in looked_up if n in targets}}
        return {name: Held(target, frozenset(inner.get(target, ()))) for name, target in targets.items()}

    def load(self, blocks: Iterable[bytes], deadline: Deadline) -> None:
        """Imports an image archive. A slow node may take until the deadline; one that stops answering fails."""
        # From containerd 2 on, ctr would leave this to a service that unpacks only for the default snapshotter.
        local = ["--local"] if "--local" in self._ask(["images", "import", "--help"], deadline) else []
        arguments = [
            "images",
            "import",
            *local,
            f"--platform=linux/{self.architecture}",
            self._unpacking(deadline),
            "-",
        ]
        loading = in_background(lambda: self.feed(arguments, deadline, blocks))
        while not wait([loading], _WATCH_SECONDS).done:
            try:
                self._ask(["version"], deadline)
            except KubeError as error:
                if deadline.remaining > _WATCH_SECONDS and not loading.done():
                    raise KubeError(f"{self.node} has stopped answering. {error}") from error
        done = loading.result()
        if done.status:
            raise CommandError(f"ctr ended with status {done.status} on {self.node}:\n{last_lines(done.stderr)}")

    def tag(self, source: str, name: str, deadline: Deadline) -> None:
        self._ask(["images", "tag", "--force", source, name], deadline)

    def remove(self, names: Sequence[str], deadline: Deadline) -> None:
        self.run(["images", "remove", "--sync", *names], deadline)

    def _unpacking(self, deadline: Deadline) -> str:
        """Returns ctr's flag for the snapshotter that the node's containers use.

        A node without containers does not show which that is, so there the first pod does the unpacking.
        """
        names = self._ask(["containers", "list", "--quiet"], deadline).split()[:1]
        described = attempt(lambda: self._ask(["containers", "info", *names], deadline)) if names else None
        snapshotter = json.loads(described).get("Snapshotter") if described else None
        return f"--snapshotter={snapshotter}" if snapshotter else "--no-unpack"

    def _ask(self, arguments: Sequence[str], deadline: Deadline) -> str:
        # A frozen node must leave time for the others.
        return self.run(arguments, deadline.within(min(_ANSWER_SECONDS, deadline.remaining / 2))).text
