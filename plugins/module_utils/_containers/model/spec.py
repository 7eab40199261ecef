"""What a task asks for. None always means "as it is"."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..._model.manifests import Comparison
from ..._model.node import Role
from ..._model.settings import Settings
from ..._model.spec import Removal, State
from .config import Config
from .mounts import Mount
from .ports import Port


@dataclass(frozen=True)
class Defaults:
    """Values from the task's environment. They shape a new cluster, and never contradict an existing one."""

    image: str = ""
    balancer_image: str = ""
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Upgrade:
    """The upgrade that a task asks for. There is none while `image` is empty."""

    # The image that `image` or `version` stands for, if the cluster has another.
    image: str = ""
    # How many workers at once.
    batch: int = 1
    # Where the snapshot that comes first is written.
    snapshot: str = ""
    # Whether it is refused if etcd is too old for it.
    checks_etcd: bool = True


@dataclass(frozen=True)
class ClusterSpec:
    """The options of the module `cluster`, with those of its config file."""

    name: str
    state: State = State.STARTED
    counts: Mapping[Role, int] = field(default_factory=dict)
    version: str | None = None
    image: str | None = None
    balancer_image: str | None = None
    subnet: str | None = None
    # Empty for none.
    extra_network: str | None = None
    api_address: str | None = None
    api_port: int | None = None
    tls_sans: tuple[str, ...] | None = None
    ports: tuple[Port, ...] | None = None
    mounts: tuple[Mount, ...] | None = None
    env: Mapping[str, str] | None = None
    settings: Settings | None = None
    registries: Mapping[str, Any] | None = None
    config: Config | None = None
    # The objects of the option `manifests`, which are not stored, and how they compare with those in the cluster.
    manifests: tuple[dict[str, Any], ...] = field(default=(), repr=False)
    compared: Comparison = field(default=Comparison(), repr=False)
    wait: bool = True
    recover: bool = False
    # False if the task ignores the problem component_missing.
    restore_addons: bool = True
    # False if it ignores component_down.
    restart_crashed: bool = True
    removal: Removal = field(default_factory=Removal)
    upgrade: Upgrade = Upgrade()
    defaults: Defaults = field(default_factory=Defaults)
