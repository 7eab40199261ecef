"""Reading and rewriting a kubeconfig file so that its other entries mean the same to kubectl."""

from __future__ import annotations

import fcntl
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from .._machines.deadline import Deadline, NotYetError
from .._machines.packages import require
from .._plan.errors import KubeError, refusal

SECTIONS = ("clusters", "users", "contexts")
_LOCK_SECONDS = 30
_REMEDY = "Correct it, or choose another path; it has not been touched."


class _Scalar(str):
    """Text that is written back as it was spelled, since PyYAML and kubectl read y, 1e3 and 12:30 differently."""

    tag: str
    style: str | None


def load(path: str) -> dict[str, Any]:
    try:
        return parse(Path(path).read_bytes(), path)
    except FileNotFoundError:
        return parse(b"", path)
    except OSError as error:
        raise refusal("kubeconfig", f"{path} cannot be read: {error.strerror}.", "Choose another path.") from error


def parse(content: bytes, origin: str) -> dict[str, Any]:
    require("yaml", "PyYAML")
    import yaml

    try:
        documents = _documents(content, origin)
    except (yaml.YAMLError, RecursionError) as error:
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

    with suppress(ValueError):
        json.loads(content)
        # In JSON a tab can only be spacing, where PyYAML rejects it.
        content = content.decode(json.detect_encoding(content)).replace("\t", " ").encode()
    return [document for document in yaml.load_all(content, Loader) if document is not None]


def _dump(config: dict[str, Any]) -> str:
    import yaml

    class Dumper(yaml.SafeDumper):
        pass

    Dumper.add_representer(_Scalar, lambda dumper, text: dumper.represent_scalar(text.tag, str(text), text.style))
    return yaml.dump(config, Dumper=Dumper, allow_unicode=True, sort_keys=False)


@contextmanager
def editing(path: str, deadline: Deadline) -> Iterator[dict[str, Any]]:
    target = Path(path).resolve()
    try:
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _locked(path, target, deadline.within(_LOCK_SECONDS)):
            config = load(path)
            yield config
            if not any(config[section] for section in SECTIONS) and not Path(path).is_symlink():
                target.unlink(missing_ok=True)
                return
            with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=target.parent, delete=False) as file:
                file.write(_dump(config))
                file.flush()
                os.fsync(file.fileno())
            if target.exists() and os.geteuid() == 0:
                os.chown(file.name, target.stat().st_uid, target.stat().st_gid)
            Path(file.name).replace(target)
    except OSError as error:
        raise KubeError(f"The kubeconfig {path} cannot be written: {error.strerror}.") from error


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
