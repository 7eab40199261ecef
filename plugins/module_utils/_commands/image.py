"""The image module."""

from __future__ import annotations

import platform
import tarfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from .._archives import image_archives as archives
from .._containers.engine.client import without_tag_if_digest
from .._containers.engine.machine import Machine
from .._containers.engine.streams import from_engine, through_machine
from .._containers.job import EngineJob
from .._containers.model.selectors import ALL, names_one_node, parse_selector, selects
from .._containers.target import Target
from .._core import streams
from .._core.deadline import in_parallel
from .._core.errors import DeadlineError, KubeError, Problem, refusal, warning
from .._kube.containerd import Containerd
from .._model import images
from .._model.images import Held, Image, Work

# In the images of kind and of k3s alike, ctr finds its socket by itself.
_CTR = ("ctr", "--namespace=k8s.io")
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "armv7l": "arm"}


def run(job: EngineJob, params: Mapping[str, Any]) -> None:
    asked = [text.strip() for text in params["name"] or ()]
    names = [name for text in asked for name in images.spellings(text)]
    path, present, on_host = params["archive"], params["state"] == "present", params["runtime"] == "host"
    if params["name"] is None and not path:
        raise KubeError("Give name or archive.")
    if on_host and params["nodes"] is not None:
        raise KubeError("runtime: host acts on the machine that runs the task, so it takes no nodes.")
    if on_host and present and not path:
        raise KubeError("runtime: host loads from a file on the host. Give archive.")
    selectors = [parse_selector(text.strip()) for text in ([ALL] if params["nodes"] is None else params["nodes"])]
    with ExitStack() as stack:
        if not on_host:
            stack.enter_context(job.alone_with(params["cluster"]))
            stack.enter_context(job.engine.shells.kept())
        nodes = [_own_node(job, params)] if on_host else _nodes(job, params["cluster"], selectors)
        architecture = nodes[0].architecture if nodes else job.engine.facts.architecture
        task = _Task(job, nodes, architecture)
        if not present:
            archived = _in_archive(job, path, (), architecture) if path and not names else ()
            task.remove([*names, *(name for image in archived for name in image.names)])
        elif path:
            task.load(_in_archive(job, path, asked, architecture), partial(task.send_archive, path))
        else:
            found = {text: _in_engine(job, text) for text in map(without_tag_if_digest, asked)}
            task.load(
                images.merged(found.values()), partial(task.send_from_engine, {i.id: t for t, i in found.items()})
            )
    task.finish()


def _nodes(job: EngineJob, name: str, selectors: Sequence[str]) -> list[Containerd]:
    cluster = Target.named(job, name).running()
    for selector in filter(names_one_node, selectors):
        if not cluster.record.has_node(selector):
            remedy = f"Its nodes are {', '.join(node.name for node in cluster.record.nodes)}."
            raise refusal("no_node", f"The cluster {name} has no node {selector}.", remedy)
    selected = [n.name for n in cluster.record.nodes if any(selects(s, n.name, n.role) for s in selectors)]
    if not selected:
        job.warnings.append(warning("image_skipped", f"nodes selects no node of {name}.", "Correct nodes."))
    reached = []
    for node, status in zip(selected, in_parallel(lambda node: cluster.machine(node).status(job.deadline), selected)):
        if status in ("running", "paused", "restarting") or node in selectors:
            reached.append(_in_container(cluster.machine(node)))
        else:
            remedy = "Start it, and run this task again."
            job.warnings.append(warning("image_skipped", f"{node} is {status}, and was left out.", remedy, node))
    return reached


def _in_container(machine: Machine) -> Containerd:
    return Containerd(
        machine.name,
        machine.engine.facts.architecture,
        lambda words, deadline: machine.run([*_CTR, *words], deadline),
        lambda words, deadline, blocks: through_machine(machine, [*_CTR, *words], deadline, blocks),
    )


def _own_node(job: EngineJob, params: Mapping[str, Any]) -> Containerd:
    from .._hosts.agent.local_node import read_record
    from .._hosts.agent.own_cluster import OwnCluster
    from .._hosts.distributions.table import TRACES

    local = OwnCluster(job, params).local
    host, record = local.host, read_record(local.host)
    if not any(map(host.has, TRACES[local.distribution.name])):
        message = f"{host.hostname()}, which runs this task, has neither k3s nor MicroK8s."
        raise refusal("no_cluster", message, "Run the task on a node.")
    if record and params["cluster"] not in (None, record.cluster):
        message = f"This host belongs to the cluster {record.cluster}, not to {params['cluster']}."
        raise refusal("other_cluster", message, "Correct cluster, or leave it out.")
    ctr = local.distribution.ctr()
    return Containerd(
        host.hostname(),
        _ARCHITECTURES.get(platform.machine(), platform.machine()),
        lambda words, deadline: host.run([*ctr, *words], deadline),
        lambda words, deadline, blocks: streams.into_process([*ctr, *words], deadline, blocks),
    )


def _in_archive(job: EngineJob, path: str, asked: Sequence[str], architecture: str) -> list[Image]:
    def read() -> list[Image]:
        with archives.from_file(path) as archive:
            contents = archives.survey(archive, job.deadline)
            found = images.chosen(*archives.images_in(contents, architecture), asked, architecture)
            for image in found:
                archives.check_whole(image, contents)
            return found

    return job.deadline.call(read, f"{path} to be read")


def _in_engine(job: EngineJob, text: str) -> Image:
    data, architecture = job.engine.image(text, job.deadline), job.engine.facts.architecture
    if data is None:
        raise refusal("image_missing", f"The engine has no image {text}.", "Build or pull it first.")
    known = tuple(
        filter(None, map(images.full_name, (*(data.get("RepoTags") or ()), *(data.get("RepoDigests") or ()))))
    )
    names = images.spellings(text)
    if not set(names) & set(known):
        message = f"The engine knows {text} as {', '.join(known) or 'an ID only'}, and pods need a name."
        raise refusal("image_unnamed", message, "Give its name, or tag it first.")
    if not images.runs_on({"os": data.get("Os"), "architecture": data.get("Architecture")}, architecture):
        raise images.wrong_platform(text, architecture)
    return images.renamed(Image(known, f"sha256:{data['Id'].removeprefix('sha256:')}"), names)


class _Task:
    """A node that fails drops out. The others are seen through, and then the task fails."""

    def __init__(self, job: EngineJob, nodes: Iterable[Containerd], architecture: str) -> None:
        self._job = job
        self._nodes = {node.node: node for node in nodes}
        self._architecture = architecture
        self._failures: dict[str, KubeError] = {}

    def load(self, wanted: Sequence[Image], send: Callable[[Mapping[str, Sequence[Image]]], None]) -> None:
        job, names = self._job, {name: image.id for image in wanted for name in image.names}
        held = self._survey(names)
        work = {node: images.plan_loading(wanted, has) for node, has in held.items()}
        lacking = {node: todo.load for node, todo in work.items() if todo.load}
        changing = {n: [*todo.tag, *(name for i in todo.load for name in i.names)] for n, todo in work.items()}
        self._show(held, {node: {name: names[name] for name in changing[node]} for node in work})
        self._on_each(work, lambda node: self._tag(node, work[node]))
        if job.check_mode:
            for node, missing in lacking.items():
                job.note("load_image", node, _subject(missing))
        elif lacking:
            send(lacking)
        nodes = [node for node in work if node not in self._failures]
        job.result["images"] = [{"name": name, "id": digest, "nodes": nodes} for name, digest in names.items()]

    def remove(self, names: Sequence[str]) -> None:
        job, held = self._job, self._survey(())
        going = {node: images.plan_removal(names, has).remove for node, has in held.items()}
        self._show(held, {node: {name: None for name in going[node] if name in names} for node in held})

        def remove(node: str) -> None:
            subject = ", ".join(name for name in going[node] if name in names)
            self._step("remove_image", node, subject, lambda: self._nodes[node].remove(going[node], job.deadline))

        self._on_each([node for node in going if going[node]], remove)
        job.result["images"] = []

    def send_archive(self, path: str, lacking: Mapping[str, Sequence[Image]]) -> None:
        def read(use: Callable[[tarfile.TarFile], None]) -> None:
            with archives.from_file(path) as archive:
                use(archive)

        self._send(lacking, lambda use: self._job.deadline.call(partial(read, use), f"{path} to be loaded"))

    def send_from_engine(self, names: Mapping[str, str], lacking: Mapping[str, Sequence[Image]]) -> None:
        """An export cannot be split as it passes, so there is one for each set of nodes that lack the same images."""
        groups: dict[tuple[str, ...], list[Image]] = {}
        for image in images.merged(image for missing in lacking.values() for image in missing):
            groups.setdefault(tuple(node for node in lacking if image in lacking[node]), []).append(image)
        for nodes, group in groups.items():
            read = partial(from_engine, self._job.engine, [names[i.id] for i in group], self._job.deadline)
            try:
                self._send(dict.fromkeys(nodes, group), read)
            except archives.DamagedError as error:
                raise KubeError(f"The engine's export cannot be used: {str(error).rstrip('.')}.") from error

    def finish(self) -> None:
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

    def _send(
        self, lacking: Mapping[str, Sequence[Image]], read: Callable[[Callable[[tarfile.TarFile], None]], None]
    ) -> None:
        deadline = self._job.deadline
        wanted = {node: missing for node, missing in lacking.items() if node not in self._failures}

        def consume(node: str, blocks: Iterable[bytes]) -> None:
            self._step("load_image", node, _subject(wanted[node]), lambda: self._nodes[node].load(blocks, deadline))

        if wanted:
            fan = streams.FanOut({node: partial(consume, node) for node in wanted}, deadline)
            deliver = partial(
                archives.deliver, wanted=wanted, fan=fan, architecture=self._architecture, deadline=deadline
            )
            self._failures.update(fan.run(lambda: read(deliver)))

    def _tag(self, node: str, work: Work) -> None:
        for name, source in work.tag.items():
            self._step("tag_image", node, name, partial(self._nodes[node].tag, source, name, self._job.deadline))

    def _step(self, action: str, node: str, subject: str, take: Callable[[], None]) -> None:
        if self._job.check_mode:
            self._job.note(action, node, subject)
        else:
            with self._job.step(action, node, subject):
                take()

    def _survey(self, names: Iterable[str]) -> dict[str, dict[str, Held]]:
        held, looked_up = {}, list(names)
        self._on_each(self._nodes, lambda n: held.update({n: self._nodes[n].held(looked_up, self._job.deadline)}))
        return {node: held[node] for node in self._nodes if node in held}

    def _on_each(self, nodes: Iterable[str], act: Callable[[str], None]) -> None:
        def guarded(node: str) -> None:
            try:
                act(node)
            except KubeError as error:
                self._failures[node] = error

        in_parallel(guarded, nodes)

    def _show(self, held: Mapping[str, Mapping[str, Held]], changes: Mapping[str, Mapping[str, str | None]]) -> None:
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
