"""What has been collected about a cluster, and what could not be. It is not yet redacted."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from .._core.errors import KubeError
from .._model.datastore import Datastore

SYSTEM_NAMESPACE = "kube-system"
API, PODS, NODES = "kubernetes/", "kubernetes/pods.json", "kubernetes/nodes.json"
DNS = "kubernetes/coredns.json"
# Not a file: Secrets are read only to find their values in everything else.
SECRETS = "kubernetes/ (the values to hide)"
LOG_BYTES = 512 << 10
JOURNAL = "journalctl --quiet --no-pager --output short-iso --lines 3000"


@dataclass(frozen=True)
class LogSources:
    """Where a distribution's node keeps its logs, its data and its secrets."""

    # The script that prints each, by its name in the archive.
    logs: Mapping[str, str]
    data_folder: str
    # Read only for the secrets in them: files of tokens, other files, and settings that are already parsed.
    token_files: Sequence[str] = ()
    settings_files: Sequence[str] = ()
    secrets: Sequence[str] = field(default=(), repr=False)


@dataclass(frozen=True)
class Gap:
    """Something that could not be collected, and why. It is an entry of the result's `missing`."""

    # A path in the archive; a folder's ends with a slash.
    item: str
    node: str | None
    reason: str


@dataclass
class Evidence:
    """The files collected for the archive, what is missing from them, and the secrets to mask in them."""

    # By path: text, or JSON data where the path ends with .json.
    files: dict[str, Any] = field(default_factory=dict, repr=False)
    missing: list[Gap] = field(default_factory=list)
    # The files that hold only a part of what there was.
    truncated: list[str] = field(default_factory=list)
    secrets: list[str] = field(default_factory=list, repr=False)
    # Whether those include the value of every Secret in the cluster.
    knows_secrets: bool = False

    @contextmanager
    def trying(self, item: str, node: str | None = None) -> Iterator[None]:
        """Lists the item as missing if the block raises KubeError, so that collecting goes on."""
        try:
            yield
        except KubeError as error:
            self.missing.append(Gap(item, node, str(error)))

    def keep_end(self, path: str, content: bytes, most: int) -> None:
        """Stores at most the last `most` bytes of a log, in whole lines: part of a secret would not be masked."""
        if len(content) > most:
            content = content[-most:].partition(b"\n")[2]
            self.truncated.append(path)
        self.files[path] = content.decode(errors="replace")

    def merge(self, other: Evidence) -> None:
        """Adds another node's evidence. What either has read from the API no longer counts as missing."""
        self.truncated += (path for path in other.truncated if path not in self.files)
        self.files = {**other.files, **self.files}
        self.secrets += other.secrets
        self.knows_secrets |= other.knows_secrets
        had = {*self.files, *([API] if NODES in self.files else []), *([SECRETS] if self.knows_secrets else [])}
        self.missing = [gap for gap in (*self.missing, *other.missing) if gap.item not in had]

    def renamed(self, old: str, new: str) -> Evidence:
        """Returns the evidence with a node renamed. A host's is collected before its Node's name is known."""

        def moved(path: str) -> str:
            return folder_of(new) + path.removeprefix(folder_of(old)) if node_of(path) == old else path

        return replace(
            self,
            files={moved(path): content for path, content in self.files.items()},
            missing=[Gap(moved(gap.item), new if gap.node == old else gap.node, gap.reason) for gap in self.missing],
            truncated=list(map(moved, self.truncated)),
        )

    def items(self, path: str) -> list[dict[str, Any]]:
        """Returns the objects of a collected Kubernetes list, or none if it is missing."""
        return list(self.files.get(path, {}).get("items", ()))


def folder_of(node: str) -> str:
    return f"nodes/{node}/"


def node_of(path: str) -> str | None:
    """Returns the node that a path in the archive belongs to, if any."""
    return path.split("/")[1] if path.startswith("nodes/") else None


def pod_of(path: str) -> tuple[str, str] | None:
    """Returns the namespace and the pod of a path like nodes/NODE/pods/NAMESPACE_NAME_UID/CONTAINER/N.log."""
    parts = path.split("/")
    if parts[0] != "nodes" or parts[2:3] != ["pods"] or not parts[4:]:
        return None
    namespace, _bar, rest = parts[3].partition("_")
    return namespace, rest.partition("_")[0]


def tail_script(log: str) -> str:
    """Returns a shell script that prints the end of a log file, or nothing if there is no such file."""
    return f"tail -c {LOG_BYTES + 1} {shlex.quote(log)} 2>/dev/null || true"


def datastore_file(store: Datastore) -> dict[str, Any]:
    """Returns the content of datastore.json. Its keys are part of the archive's format."""
    fields = {key: value for key, value in asdict(store).items() if key != "unreachable" or value}
    fields["estranged"] = fields.pop("split_brain")
    return {**fields, "quorum": store.quorum}
