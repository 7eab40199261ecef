"""Reading and rewriting a kubeconfig file so that its other entries, comments, mode and owner stay as they are."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..._core.deadline import Deadline, NotYetError, attempt
from ..._core.errors import KubeError, refusal
from ..._core.files import OwnerError, replacing
from ..._core.yaml_reader import decode, load_documents
from .yaml_editing import YamlText

SECTIONS = ("clusters", "users", "contexts")
_LOCK_SECONDS = 30
_REMEDY = "Correct it, or choose another path; it has not been touched."


class _Scalar(str):
    """Text that is written back as it was spelled, since PyYAML and kubectl read y, 1e3 and 12:30 differently."""

    tag: str
    style: str | None


def load(path: str) -> dict[str, Any]:
    """Returns the content of a kubeconfig file. A missing file counts as an empty one."""
    return parse(_read(path), path)


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise refusal("kubeconfig", f"{path} cannot be read: {error.strerror}.", "Choose another path.") from error


def parse(content: bytes, origin: str) -> dict[str, Any]:
    """Returns a kubeconfig's content with all its sections, and refuses anything else without quoting it."""
    try:
        documents = load_documents(content, origin, _as_spelled)
    except KubeError as error:
        if error.problems:
            raise
        raise refusal("kubeconfig", str(error), _REMEDY) from None
    if len(documents) > 1:
        raise refusal("kubeconfig", f"{origin} holds {len(documents)} YAML documents; a kubeconfig has one.", _REMEDY)
    config = documents[0] if documents else {"apiVersion": "v1", "kind": "Config"}
    if isinstance(config, dict) and (config.get("kind") == "Config" or "clusters" in config):
        sections = {section: config.get(section) or [] for section in SECTIONS}
        if all(_are_entries(entries, section.removesuffix("s")) for section, entries in sections.items()):
            return {**config, **sections}
    raise refusal("kubeconfig", f"{origin} is not a kubeconfig.", _REMEDY)


def _are_entries(entries: object, key: str) -> bool:
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        return False
    bodies = [entry[key] for entry in entries if entry.get(key) is not None]
    # What an extension holds is its owner's affair.
    return key == "extension" or all(
        isinstance(body, dict) and _are_entries(body.get("extensions") or [], "extension") for body in bodies
    )


def _as_spelled(node: Any) -> _Scalar | None:
    if node.tag == "tag:yaml.org,2002:null":
        return None
    scalar = _Scalar(node.value)
    scalar.tag, scalar.style = node.tag, node.style
    return scalar


def _dump(config: object) -> str:
    import yaml

    class Dumper(yaml.SafeDumper):
        pass

    Dumper.add_representer(_Scalar, lambda dumper, text: dumper.represent_scalar(text.tag, str(text), text.style))
    return yaml.dump(config, Dumper=Dumper, allow_unicode=True, sort_keys=False)


@contextmanager
def editing(path: str, deadline: Deadline) -> Iterator[dict[str, Any]]:
    """Yields the file's content under a lock, and saves it. Entries must be replaced, not changed in place.

    A file that is left with no entries and no comments is deleted.
    """
    target = Path(path).resolve()
    try:
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _locked(path, target, deadline.within(_LOCK_SECONDS)):
            content = _read(path)
            before = parse(content, path)
            config = {**before, **{section: list(before[section]) for section in SECTIONS}}
            yield config
            text = YamlText(decode(content, path), _dump)
            holds_more = any(value for key, value in config.items() if key not in ("apiVersion", "kind"))
            if not (holds_more or text.comments or Path(path).is_symlink()):
                target.unlink(missing_ok=True)
            elif config != before:
                _save(target, _edited(text, before, config).encode())
    except OSError as error:
        raise KubeError(f"The kubeconfig {path} cannot be written: {error.strerror}.") from error


def _edited(text: YamlText, before: dict[str, Any], config: dict[str, Any]) -> str:
    edited = text.edited(before, config)
    # A replaced line may have held an anchor that other lines refer to.
    return edited if attempt(lambda: parse(edited.encode(), "")) == config else text.rewritten(config)


def _save(target: Path, content: bytes) -> None:
    """Replaces the file atomically, or writes into it if a new file would lose its hard links or its owner."""
    if not target.exists() or target.stat().st_nlink == 1:
        with suppress(OwnerError):
            with replacing(target, None) as file:
                file.write(content)
            return
    target.write_bytes(content)


@contextmanager
def _locked(path: str, target: Path, deadline: Deadline) -> Iterator[None]:
    """Locks the file's folder, once kubectl's lock file is gone. Unlike that file, this lock ends with its run."""
    folder = os.open(target.parent, os.O_RDONLY)

    def lock() -> None:
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise NotYetError("another run is writing it") from error
        # kubectl does not follow a link before it locks.
        for name in (f"{path}.lock", f"{target}.lock"):
            if Path(name).exists():
                raise NotYetError(f"{name} exists; delete it if no other program is writing")

    try:
        deadline.poll(lock, f"the kubeconfig {target}", 0.05)
        yield
    finally:
        os.close(folder)
