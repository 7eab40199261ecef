"""The image module in containers: reaching the nodes' containerd, and exporting the engine's images to it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from ..._archives.image_contents import DamagedError
from ..._archives.image_loader import ImageLoader, Lacking
from ..._core.deadline import in_parallel
from ..._core.errors import KubeError, refusal, warning
from ..._model import images
from ..._model.images import Image
from ..engine.client import without_tag_if_digest
from ..engine.containerd import containerd_of
from ..job import EngineJob
from ..model.selectors import names_one_node, selects
from ..target import Target


def loader_for(job: EngineJob, name: str, selectors: Sequence[str]) -> ImageLoader:
    """Returns a loader for the selected nodes of a cluster. A stopped node is left out, unless it is named."""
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
            reached.append(containerd_of(cluster.machine(node)))
        else:
            remedy = "Start it, and run this task again."
            job.warnings.append(warning("image_skipped", f"{node} is {status}, and was left out.", remedy, node))
    return ImageLoader(job, reached, job.engine.facts.architecture)


def load_from_engine(job: EngineJob, loader: ImageLoader, asked: Sequence[str]) -> None:
    """Loads the engine's images of these names into the nodes."""
    found = {text: _in_engine(job, text) for text in map(without_tag_if_digest, asked)}
    names = {image.id: text for text, image in found.items()}

    def send(lacking: Lacking) -> None:
        # An export cannot be split as it passes, so there is one for each set of nodes that lack the same images.
        groups: dict[tuple[str, ...], list[Image]] = {}
        for image in images.merged(image for missing in lacking.values() for image in missing):
            groups.setdefault(tuple(node for node in lacking if image in lacking[node]), []).append(image)
        for nodes, group in groups.items():
            read = partial(job.engine.export_images, [names[i.id] for i in group], job.deadline)
            try:
                loader.send(dict.fromkeys(nodes, group), read)
            except DamagedError as error:
                raise KubeError(f"The engine's export cannot be used: {str(error).rstrip('.')}.") from error

    loader.load(images.merged(found.values()), send)


def _in_engine(job: EngineJob, text: str) -> Image:
    data, architecture = job.engine.image(text, job.deadline), job.engine.facts.architecture
    if data is None:
        raise refusal("image_missing", f"The engine has no image {text}.", "Build or pull it first.")
    known = images.full_names((*(data.get("RepoTags") or ()), *(data.get("RepoDigests") or ())))
    names = images.spellings(text)
    if not set(names) & set(known):
        message = f"The engine knows {text} as {', '.join(known) or 'an ID only'}, and pods need a name."
        raise refusal("image_unnamed", message, "Give its name, or tag it first.")
    if not images.runs_on({"os": data.get("Os"), "architecture": data.get("Architecture")}, architecture):
        raise images.wrong_platform(text, architecture)
    return images.renamed(Image(known, f"sha256:{data['Id'].removeprefix('sha256:')}"), names)
