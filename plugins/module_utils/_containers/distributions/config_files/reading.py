"""The result of reading a kind or k3d config file, and the interface of the two readers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

from ...._core.errors import Problem, RefusalError, refusal, warning
from ...._core.yaml_reader import Expansion
from ...._model.node import Role
from ...._model.settings import Settings
from ...model.capabilities import Capabilities
from ...model.config import Config
from ...model.mounts import Mount
from ...model.ports import Port

USUAL_TIMEOUT = 600


class Format(Protocol):
    """What the module that reads kind's or k3d's config file provides."""

    API_VERSIONS: tuple[str, ...]
    KIND: str
    DEFAULT_NAME: str
    EXPANDS_VARIABLES: bool

    def name_in(self, document: Mapping[str, Any]) -> object: ...

    def checked(self, document: Mapping[str, Any]) -> Any:
        """Checks the fields, and returns the document with each value in its field's type."""

    def read(self, document: Mapping[str, Any], reading: Reading) -> None:
        """Adds what the document asks for to `reading`."""


@dataclass
class Reading:
    """What a config file asks for, filled in while it is read."""

    capabilities: Capabilities
    name: str
    # The task's own options, which win.
    given: Mapping[str, Any]
    # Where the file is; the working directory for a config that is no file.
    folder: Path
    # The module's options, as a task would write them.
    options: dict[str, Any] = field(default_factory=dict)
    ports: list[Port] = field(default_factory=list)
    port_targets: dict[str, list[str]] = field(default_factory=dict)
    # The ports that are given no address, as text, and REGISTRY if the registry is given none.
    for_nodes: list[str] = field(default_factory=list)
    mounts: list[Mount] = field(default_factory=list)
    settings: Settings = field(default_factory=dict)
    cluster: dict[str, Any] = field(default_factory=dict)
    nodes: dict[str, dict[str, Any]] = field(default_factory=dict)
    channel: str = ""
    # The time that the file gives the task, if that is more than it would have.
    seconds: float = 0
    warnings: list[Problem] = field(default_factory=list)
    # Of all its patches together.
    patches: Expansion = field(default_factory=Expansion)

    @property
    def config(self) -> Config:
        return Config(self.cluster, self.nodes, self.port_targets)

    def names(self, role: Role, count: int) -> list[str]:
        """Returns the names of the first `count` nodes of a role."""
        return list(islice(self.capabilities.numbered_names(self.name, role), count))

    def give(self, selectors: Iterable[str], key: str, value: Any) -> None:
        """Sets a key for the selected nodes, unless the value is empty. A mapping is merged into what they have."""
        for selector in selectors if value else ():
            section = self.nodes.setdefault(selector, {})
            section[key] = {**section.get(key, {}), **value} if isinstance(value, Mapping) else value

    def ignore(self, name: str, reason: str, remedy: str = "Take it out of the config.") -> None:
        """Warns that a field has no effect."""
        self.warnings.append(warning("ignored_field", f"The config's {name} has no effect: {reason}.", remedy))


def unsupported(name: str, reason: str, remedy: str = "Take it out of the config.") -> RefusalError:
    """Returns the refusal of a field that we cannot honour and that would change the cluster."""
    return refusal("unsupported_field", f"The config's {name} cannot be honoured: {reason}.", remedy)
