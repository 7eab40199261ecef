"""Loading images into the containerd of nodes, and removing them, for the image module."""

from __future__ import annotations

import tarfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from .._core import streams
from .._core.deadline import in_parallel
from .._core.errors import DeadlineError, KubeError, Problem
from .._core.job import Job
from .._kube.containerd import Containerd
from .._model import images
from .._model.images import Held, Image, Work
from . import image_archives as archives
from .image_contents import chosen

# The images that each node lacks, by the node's name.
Lacking = Mapping[str, Sequence[Image]]


class ImageLoader:
    """Changes the images on several nodes. One that fails drops out, the others go on, and `finish` then fails."""

    def __init__(self, job: Job, nodes: Iterable[Containerd], architecture: str) -> None:
        self._job = job
        self._nodes = {node.node: node for node in nodes}
        self._architecture = architecture
        self._failures: dict[str, KubeError] = {}

    def load_archive(self, path: str, asked: Sequence[str]) -> None:
        """Loads the images of an archive that have these names, or all of them."""

        def read(use: Callable[[tarfile.TarFile], None]) -> None:
            with archives.from_file(path) as archive:
                use(archive)

        def read_in_time(use: Callable[[tarfile.TarFile], None]) -> None:
            self._job.deadline.call(partial(read, use), f"{path} to be loaded")

        self.load(self._in_archive(path, asked), lambda lacking: self.send(lacking, read_in_time))

    def load(self, requested: Sequence[Image], send: Callable[[Lacking], None]) -> None:
        """Tags the images that a node has under another name, and has `send` deliver the ones that it lacks."""
        job, names = self._job, {name: image.id for image in requested for name in image.names}
        held = self._held(names)
        work = {node: images.plan_loading(requested, has) for node, has in held.items()}
        lacking = {node: todo.load for node, todo in work.items() if todo.load}
        changing = {n: [*todo.tag, *(name for i in todo.load for name in i.names)] for n, todo in work.items()}
        self._set_diff(held, {node: {name: names[name] for name in changing[node]} for node in work})
        self._on_each(work, lambda node: self._tag(node, work[node]))
        if job.check_mode:
            for node, missing in lacking.items():
                job.list_step("load_image", node, _subject(missing))
        elif lacking:
            send(lacking)
        nodes = [node for node in work if node not in self._failures]
        job.result["images"] = [{"name": name, "id": digest, "nodes": nodes} for name, digest in names.items()]

    def remove_archived(self, path: str) -> None:
        """Removes the images that an archive holds."""
        self.remove([name for image in self._in_archive(path, ()) for name in image.names])

    def remove(self, names: Sequence[str]) -> None:
        """Removes the images that have these names from every node."""
        job, held = self._job, self._held(())
        going = {node: images.plan_removal(names, has) for node, has in held.items()}
        self._set_diff(held, {node: {name: None for name in going[node] if name in names} for node in held})

        def remove(node: str) -> None:
            subject = ", ".join(name for name in going[node] if name in names)
            self._job.run_step(
                "remove_image", node, subject, lambda: self._nodes[node].remove(going[node], job.deadline)
            )

        self._on_each([node for node in going if going[node]], remove)
        job.result["images"] = []

    def finish(self) -> None:
        """Raises KubeError with one problem for each node that has failed, if any has."""
        problems = [
            Problem(
                "timeout" if isinstance(error, DeadlineError) else "step_failed",
                f"The images of {node} could not be brought in line: {error}",
                "Remove the cause and run the task again; it skips the nodes that are done.",
                node,
            )
            for node, error in self._failures.items()
        ]
        if problems:
            raise KubeError("\n".join(problem.message for problem in problems), problems)

    def send(self, lacking: Lacking, read: Callable[[Callable[[tarfile.TarFile], None]], None]) -> None:
        """Reads an archive once, and streams to each node the images that it lacks."""
        deadline = self._job.deadline
        pending = {node: missing for node, missing in lacking.items() if node not in self._failures}

        def consume(node: str, blocks: Iterable[bytes]) -> None:
            self._job.run_step(
                "load_image", node, _subject(pending[node]), lambda: self._nodes[node].load(blocks, deadline)
            )

        if pending:
            fan = streams.FanOut({node: partial(consume, node) for node in pending}, deadline)
            deliver = partial(
                archives.deliver, images_by_node=pending, fan=fan, architecture=self._architecture, deadline=deadline
            )
            self._failures.update(fan.run(lambda: read(deliver)))

    def _in_archive(self, path: str, asked: Sequence[str]) -> list[Image]:
        deadline, architecture = self._job.deadline, self._architecture

        def read() -> list[Image]:
            with archives.from_file(path) as archive:
                contents = archives.read_contents(archive, deadline)
                found = chosen(*contents.images(architecture), asked, architecture)
                for image in found:
                    contents.check_whole(image)
                return found

        return deadline.call(read, f"{path} to be read")

    def _tag(self, node: str, work: Work) -> None:
        for name, source in work.tag.items():
            self._job.run_step(
                "tag_image", node, name, partial(self._nodes[node].tag, source, name, self._job.deadline)
            )

    def _held(self, names: Iterable[str]) -> dict[str, dict[str, Held]]:
        """Returns the images that each node has, leaving out the nodes that do not answer."""
        held, looked_up = {}, list(names)
        self._on_each(self._nodes, lambda n: held.update({n: self._nodes[n].held(looked_up, self._job.deadline)}))
        return {node: held[node] for node in self._nodes if node in held}

    def _on_each(self, nodes: Iterable[str], change: Callable[[str], None]) -> None:
        def guarded(node: str) -> None:
            try:
                change(node)
            except KubeError as error:
                self._failures[node] = error

        in_parallel(guarded, nodes)

    def _set_diff(
        self, held: Mapping[str, Mapping[str, Held]], changes: Mapping[str, Mapping[str, str | None]]
    ) -> None:
        changing = {node: names for node, names in changes.items() if names}
        if changing:
            self._job.diff = {
                "before": {
                    n: {name: held[n][name].target for name in changing[n] if name in held[n]} for n in changing
                },
                "after": {n: {name: digest for name, digest in changing[n].items() if digest} for n in changing},
            }


def _subject(missing: Iterable[Image]) -> str:
    return ", ".join(image.names[0] for image in missing)
