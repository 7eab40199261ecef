"""Finding the images in the files of an archive, and choosing those that a task asks for."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from .._core.errors import KubeError, refusal
from .._model.images import Document, Image, digests_of, full_names, merged, renamed, runs_on, spellings, wrong_platform

NAME_ANNOTATION = "io.containerd.image.name"
_REF_ANNOTATION = "org.opencontainers.image.ref.name"


class DamagedError(KubeError):
    """An image archive is not usable. The message completes "The archive cannot be used: ..."."""


def blob_path(digest: str) -> str:
    return f"blobs/{digest.replace(':', '/')}"


@dataclass
class Contents:
    """What is known of an archive once it has been read through."""

    sizes: dict[str, int] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    documents: dict[str, Any] = field(default_factory=dict)
    # The digests of the documents, and of other files that were sent.
    digests: dict[str, str] = field(default_factory=dict)
    # The media type of each file that was sent, if it should be a layer.
    layer_types: dict[str, str] = field(default_factory=dict)

    def path(self, name: str) -> str:
        name = name.removeprefix("./")
        return self.links.get(name, name)

    def images(self, architecture: str) -> tuple[list[Image], list[str]]:
        """Returns the images for the architecture, once for each listing, and the names that only others have."""
        if not {"index.json", "manifest.json"} & set(self.documents):
            raise DamagedError("it has neither the manifest.json of `docker save` nor an OCI index.json.")
        try:
            entries = (self.documents.get("index.json") or {}).get("manifests") or ()
            found = [self._from_index(entry, architecture) for entry in entries]
            found += [self._from_manifest(entry, architecture) for entry in self.documents.get("manifest.json") or ()]
        except (KeyError, TypeError, AttributeError) as error:
            raise DamagedError(f"its list of images is damaged at {error}.") from error
        except (IndexError, RecursionError) as error:
            raise DamagedError("its index leads to no manifest.") from error
        images = [image for _names, image in found if image]
        usable = {name for image in images for name in image.names}
        return images, sorted({name for names, _image in found for name in names} - usable)

    def check_whole(self, image: Image) -> None:
        """Raises DamagedError unless the archive has every file of the image."""
        for path in image.paths:
            if path not in self.sizes:
                raise DamagedError(f"it lacks {path}, which {image.names[0]} needs")

    def _blob(self, digest: str) -> Document | None:
        return self.documents.get(self.path(blob_path(digest)))

    def _from_index(self, entry: Document, architecture: str) -> tuple[tuple[str, ...], Image | None]:
        notes = entry.get("annotations") or {}
        # The standard annotation may hold a bare tag, which names no image.
        whole = [text for text in [notes.get(_REF_ANNOTATION, "")] if re.search("[/:]", text)]
        names = full_names([notes[NAME_ANNOTATION]] if NAME_ANNOTATION in notes else whole)
        chain = digests_of(entry["digest"], self._blob, architecture)
        config = self._blob(chain[-1]) or {}
        if (
            "rootfs" not in config
            or not runs_on(config, architecture)
            or not runs_on(entry.get("platform") or {}, architecture)
        ):
            return names, None
        layers = [layer["digest"] for layer in (self._blob(chain[-2]) or {})["layers"]]
        paths = tuple(self.path(blob_path(digest)) for digest in (*chain, *layers))
        descriptor = {key: entry[key] for key in ("mediaType", "digest", "size")}
        return names, Image(names, chain[-1], frozenset(chain), paths, descriptor)

    def _from_manifest(self, entry: Document, architecture: str) -> tuple[tuple[str, ...], Image | None]:
        names = full_names(entry.get("RepoTags") or ())
        paths = tuple(self.path(name) for name in (entry["Config"], *(entry["Layers"] or ())))
        if not runs_on(self.documents[paths[0]], architecture):
            return names, None
        return names, Image(names, self.digests[paths[0]], frozenset([self.digests[paths[0]]]), paths)


def chosen(images: Sequence[Image], foreign: Sequence[str], asked: Sequence[str], architecture: str) -> list[Image]:
    """Returns an archive's images under the names that were asked for, or else all of them under their own.

    `foreign` has the names that the archive holds only for other architectures.
    """
    images = merged(images)
    if not images or (foreign and not asked):
        raise wrong_platform(foreign[0] if foreign else "in the archive", architecture)
    if not asked:
        if not all(image.names for image in images):
            message = "The archive holds an image that has no name."
            raise refusal("image_unnamed", message, "Save it by its name, or give it one with the option name.")
        return list(images)
    picked = []
    for text in asked:
        names = spellings(text)
        found = [image for name in names for image in images if name in image.names]
        if not found and set(names) & set(foreign):
            raise wrong_platform(text, architecture)
        if not found and (len(images) > 1 or images[0].names):
            has = ", ".join(name for image in images for name in image.names) or "only images without a name"
            raise refusal("image_missing", f"The archive has no image {text}; it has {has}.", "Correct name.")
        picked.append(renamed((found or images)[0], names))
    return merged(picked)
