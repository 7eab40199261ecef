"""Listing, reading, loading, tagging and removing the images of one node, through its own ctr."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import wait
from dataclasses import dataclass

from .._core.commands import CommandError, Completed, last_lines
from .._core.deadline import Deadline, attempt, in_background
from .._core.errors import KubeError
from .._core.streams import Sink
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
    # Passes the output to a sink. Only a node whose images can be saved has it.
    stream: Callable[[Sequence[str], Deadline, Sink], object] | None = None
    # The snapshotter of the node's pods, if that is known before it has any.
    snapshotter: str = ""

    def held(self, looked_up: Collection[str], deadline: Deadline) -> dict[str, Held]:
        """Returns the node's images by name. Those in `looked_up` come with the digests of their contents."""

        def read(digest: str) -> Document | None:
            try:
                return dict(json.loads(self._ask(["content", "get", digest], deadline)))
            except CommandError:
                return None

        targets = {name: target for name, (_type, target) in self.descriptors(deadline).items()}
        inner = {t: digests_of(t, read, self.architecture) for t in {targets[n] for n in looked_up if n in targets}}
        return {name: Held(target, frozenset(inner.get(target, ()))) for name, target in targets.items()}

    def descriptors(self, deadline: Deadline) -> dict[str, tuple[str, str]]:
        """Returns the media type and the digest of each image name."""
        rows = [line.split() for line in self._ask(["images", "list"], deadline).splitlines()[1:]]
        return {row[0]: (row[1], row[2]) for row in rows if row[2:]}

    def blobs(self, deadline: Deadline) -> set[str]:
        """Returns the digests in the content store."""
        return set(self._ask(["content", "list", "--quiet"], deadline).split())

    def content(self, digest: str, deadline: Deadline) -> bytes:
        return self.run(["content", "get", digest], deadline).stdout

    def send_content(self, digest: str, deadline: Deadline, sink: Sink) -> None:
        self._send(["content", "get", digest], deadline, sink)

    def send_layer(self, chain_id: str, media_type: str, deadline: Deadline, sink: Sink) -> None:
        """Packs the files of an unpacked layer."""
        flags = [f"--snapshotter={name}" for name in filter(None, [self._snapshotter(deadline)])]
        self._send(["snapshots", *flags, "diff", f"--media-type={media_type}", chain_id], deadline, sink)

    def load(self, blocks: Iterable[bytes], deadline: Deadline) -> None:
        """Imports an image archive. A slow node may take until the deadline; one that stops answering fails."""
        # From containerd 2 on, ctr would leave this to a service that unpacks only for the default snapshotter.
        local = ["--local"] if "--local" in self._ask(["images", "import", "--help"], deadline) else []
        snapshotter = self._snapshotter(deadline)
        # Without a snapshotter, the first pod does the unpacking.
        unpacking = f"--snapshotter={snapshotter}" if snapshotter else "--no-unpack"
        arguments = ["images", "import", *local, f"--platform=linux/{self.architecture}", unpacking, "-"]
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

    def _snapshotter(self, deadline: Deadline) -> str:
        """Returns the snapshotter that the node's containers use. A node without containers does not show that."""
        if self.snapshotter:
            return self.snapshotter
        names = self._ask(["containers", "list", "--quiet"], deadline).split()[:1]
        described = attempt(lambda: self._ask(["containers", "info", *names], deadline)) if names else None
        return str(json.loads(described).get("Snapshotter") or "") if described else ""

    def _send(self, arguments: Sequence[str], deadline: Deadline, sink: Sink) -> None:
        if self.stream is None:
            raise KubeError(f"The images of {self.node} cannot be read.")
        self.stream(arguments, deadline, sink)

    def _ask(self, arguments: Sequence[str], deadline: Deadline) -> str:
        # A frozen node must leave time for the others.
        return self.run(arguments, deadline.within(min(_ANSWER_SECONDS, deadline.remaining / 2))).text
