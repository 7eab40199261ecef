"""Reading and rewriting a kubeconfig file so that its other entries, comments, mode and owner stay as they are."""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..._core.deadline import Deadline, NotYetError, attempt
from ..._core.errors import KubeError, refusal
from ..._core.packages import require
from .yaml_editing import YamlText

SECTIONS = ("clusters", "users", "contexts")
_LOCK_SECONDS = 30
_REMEDY = "Correct it, or choose another path; it has not been touched."


class _Scalar(str):
    """Text that is written back as it was spelled, since PyYAML and kubectl read y, 1e3 and 12:30 differently."""

    tag: str
    style: str | None


def load(path: str) -> dict[str, Any]:
    return parse(_read(path), path)


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise refusal("kubeconfig", f"{path} cannot be read: {error.strerror}.", "Choose another path.") from error


def parse(content: bytes, origin: str) -> dict[str, Any]:
    require("yaml", "PyYAML")
    import yaml

    try:
        documents = _documents(content, origin)
    except (yaml.YAMLError, UnicodeError, RecursionError) as error:
        # Only the position: the error's own text quotes the file, which holds keys.
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise refusal("kubeconfig", f"{origin} is not valid YAML{where}.", _REMEDY) from error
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


def _documents(content: bytes, origin: str) -> list[Any]:
    import yaml

    class Loader(yaml.SafeLoader):
        def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
            node, seen = super().compose_mapping_node(anchor), set()
            for key in (key for key, _value in node.value if isinstance(key, yaml.ScalarNode)):
                if key.value in seen:
                    raise refusal("kubeconfig", f"{origin} repeats a key at line {key.start_mark.line + 1}.", _REMEDY)
                seen.add(key.value)
            return node

        def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
            if not isinstance(node, yaml.ScalarNode) or node.tag == "tag:yaml.org,2002:null":
                return super().construct_object(node, deep)
            # Joins the halves in which JSON escapes some characters; kubectl rejects those in YAML.
            scalar = _Scalar(node.value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass"))
            scalar.tag, scalar.style = node.tag, node.style
            return scalar

    return [document for document in yaml.load_all(_text(content), Loader) if document is not None]


def _text(content: bytes) -> str:
    text = content.decode(json.detect_encoding(content))
    with suppress(ValueError):
        json.loads(text)
        # In JSON a tab can only be spacing, where PyYAML rejects it.
        return text.replace("\t", " ")
    return text


def _dump(config: object) -> str:
    import yaml

    class Dumper(yaml.SafeDumper):
        pass

    Dumper.add_representer(_Scalar, lambda dumper, text: dumper.represent_scalar(text.tag, str(text), text.style))
    return yaml.dump(config, Dumper=Dumper, allow_unicode=True, sort_keys=False)


@contextmanager
def editing(path: str, deadline: Deadline) -> Iterator[dict[str, Any]]:
    """Yield the file's content under a lock, and save it. Entries must be replaced, not changed in place."""
    target = Path(path).resolve()
    try:
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _locked(path, target, deadline.within(_LOCK_SECONDS)):
            content = _read(path)
            before = parse(content, path)
            config = {**before, **{section: list(before[section]) for section in SECTIONS}}
            yield config
            text = YamlText(_text(content), _dump)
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
    """Replace the file in one step, or write into it where a new file could not have its owner or hard links."""
    old = target.stat() if target.exists() else None
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        new = Path(folder, target.name)
        new.touch(0o600)
        with new.open("wb") as file:
            if old:
                with suppress(PermissionError):
                    os.chown(new, old.st_uid, old.st_gid)
                shutil.copystat(target, new)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        made = new.stat()
        if old and (old.st_nlink, old.st_uid, old.st_gid) != (1, made.st_uid, made.st_gid):
            target.write_bytes(content)
        else:
            new.replace(target)


@contextmanager
def _locked(path: str, target: Path, deadline: Deadline) -> Iterator[None]:
    """Waits for kubectl's lock file, but locks the folder instead: that lock ends with a killed run."""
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
