"""Reading the objects of manifests that are given as files, folders, text or mappings."""

from __future__ import annotations

import base64
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from ..._core.errors import RefusalError, refusal
from ..._core.yaml_reader import load_documents
from ..api import Object

_SUFFIXES = (".yaml", ".yml", ".json")
_REMEDY = "Correct that entry of manifests."


def read(entries: Iterable[object]) -> tuple[Object, ...]:
    """Returns the objects in the order in which they are given."""
    found: dict[tuple[str, str], tuple[Object, str]] = {}
    for number, entry in enumerate(entries, 1):
        what = f"Entry {number} of manifests"
        contents = _contents(entry, what)
        given = [(item, source) for source, text in contents for item in _objects(_documents(text, source), source)]
        if not given:
            raise _bad(f"{what} has no object in it.")
        for item, source in given:
            earlier, where = found.setdefault(identity(item), (item, source))
            if earlier != item:
                raise _bad(f"{source} has {name_of(item)}, and {where[0].lower()}{where[1:]} has another.")
    return tuple(item for item, _source in found.values())


def secret_values(objects: Iterable[Object]) -> Iterator[str]:
    """Yields the values of the Secrets, which the API's errors may quote."""
    for item in objects:
        for values in (item.get("data"), item.get("stringData")) if item["kind"] == "Secret" else ():
            yield from map(str, values.values()) if isinstance(values, dict) else ()


def name_of(item: Object) -> str:
    """Returns how messages name an object, such as Deployment shop/web."""
    metadata = item["metadata"]
    return f"{item['kind']} {'/'.join(filter(None, (metadata.get('namespace'), metadata['name'])))}"


def identity(item: Object) -> tuple[str, str]:
    """Returns what tells an object from all others, whether or not it names the default namespace."""
    kind, metadata = f"{item['kind']}.{item['apiVersion'].rpartition('/')[0]}", item["metadata"]
    return kind, f"{metadata.get('namespace') or 'default'}/{metadata['name']}"


def _contents(entry: object, what: str) -> Iterator[tuple[str, bytes | str]]:
    """Yields the entry's files or its text, each after the words with which a message about it begins."""
    if isinstance(entry, (Mapping, list)):
        yield what, json.dumps(entry, default=str, ensure_ascii=False)
    elif not isinstance(entry, str) or not entry.strip():
        raise _bad(f"{what} is not a path, YAML text or a mapping.")
    elif "\n" in entry.strip() or entry.lstrip().startswith("{"):
        yield what, entry.removeprefix("\ufeff")
    elif "://" in entry:
        remedy = "Give its text, with lookup('ansible.builtin.url', URL, split_lines=false), or download it."
        raise _bad(f"{what} is a URL.", remedy)
    else:
        path = Path(os.path.expanduser(entry.strip())).absolute()  # noqa: PTH111 - Path's raises for an unknown user
        try:
            yield from ((f"The manifest {file}", file.read_bytes()) for file in _files(path))
        except OSError as error:
            raise _bad(f"The manifest {error.filename} cannot be read: {error.strerror}.") from error


def _files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise _bad(f"The manifest {path} {'is not a file' if path.exists() else 'does not exist'}.")
    shown = (file for file in path.rglob("*") if not any(p.startswith(".") for p in file.relative_to(path).parts))
    files = sorted(file for file in shown if file.suffix.lower() in _SUFFIXES and file.is_file())
    for file in files:
        if file.stem == "kustomization":
            raise _bad(f"{file.parent} is for Kustomize.", "Give the text that `kubectl kustomize` prints for it.")
    if not files:
        raise _bad(f"The folder {path} has no file that ends in {', '.join(_SUFFIXES)}.")
    return files


def _documents(content: bytes | str, source: str) -> list[object]:
    # Not all JSON is YAML to libyaml, which refuses the escaped form of an emoji.
    with suppress(ValueError):
        return [json.loads(content)]
    # Through JSON, in which the keys of a mapping are text, as they are for kubectl.
    return list(json.loads(json.dumps(load_documents(content, source), default=str)))


def _objects(documents: Iterable[object], source: str) -> Iterator[Object]:
    for document in documents:
        if isinstance(document, list):
            yield from _objects(document, source)
            continue
        if not isinstance(document, dict) or not all(_is_text(document.get(key)) for key in ("apiVersion", "kind")):
            raise _bad(f"{source} has a document without apiVersion and kind.")
        metadata = document.get("metadata")
        if document["kind"].endswith("List") and "items" in document:
            yield from _objects([document["items"] or []], source)
        elif not (isinstance(metadata, dict) and _is_text(metadata.get("name"))):
            raise _bad(f"{source} has a {document['kind']} whose metadata.name is missing or is not text.")
        elif not _is_text(metadata.get("namespace") or "default"):
            raise _bad(f"{source} has a {document['kind']} whose metadata.namespace is not text.")
        else:
            yield _with_text_as_data(document) if document["kind"] == "Secret" else document


def _with_text_as_data(secret: Object) -> Object:
    """Encodes a Secret's stringData. Server-side apply would never remove a key that came from there."""
    text, data = secret.get("stringData"), secret.get("data") or {}
    if not (isinstance(text, dict) and isinstance(data, dict) and all(isinstance(v, str) for v in text.values())):
        # The API says what is wrong with it.
        return secret
    encoded = {key: base64.b64encode(value.encode()).decode() for key, value in text.items()}
    return {**{key: value for key, value in secret.items() if key != "stringData"}, "data": {**data, **encoded}}


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value)


def _bad(message: str, remedy: str = _REMEDY) -> RefusalError:
    return refusal("bad_manifest", message, remedy)
