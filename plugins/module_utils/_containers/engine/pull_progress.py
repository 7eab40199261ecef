"""Summing up the engine's many events about the layers of a pull, in a line now and then."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

_EVERY_SECONDS = 3
_PENDING = ("Pulling fs layer", "Waiting", "Downloading")
_DOWNLOADED = ("Verifying Checksum", "Download complete", "Extracting", "Pull complete", "Already exists")


@dataclass
class _Layer:
    received: int = 0
    # Engines give it only once they download the layer, and never for a very small one.
    size: int = 0
    downloaded: bool = False


class PullMeter:
    """Takes each event of a pull, and calls `tell` with a progress line every few seconds."""

    def __init__(self, tell: Callable[[str], None], clock: Callable[[], float] = time.monotonic) -> None:
        self._tell, self._clock = tell, clock
        self._layers: dict[str, _Layer] = {}
        self._told, self._due = "", clock()

    def __call__(self, event: Mapping[str, Any]) -> None:
        status, detail = event.get("status"), event.get("progressDetail") or {}
        if status in _PENDING:
            layer = self._layers.setdefault(event.get("id", ""), _Layer())
            layer.downloaded = False
            if status == "Downloading":
                # Podman gives -1 for a size that the registry did not.
                layer.received, layer.size = detail.get("current", 0), max(0, detail.get("total", 0))
        elif status in _DOWNLOADED and event.get("id") in self._layers:
            layer = self._layers[event["id"]]
            layer.downloaded = True
            layer.received = layer.size = max(layer.received, layer.size)
        else:
            return
        layers = self._layers.values()
        received, done = sum(layer.received for layer in layers), sum(layer.downloaded for layer in layers)
        if not received:
            return
        if done == len(layers):
            text = f"{received / 1e6:.1f} MB downloaded, unpacking"
        elif self._clock() >= self._due:
            total = sum(max(layer.size, layer.received) for layer in layers)
            least = "" if all(layer.size or layer.downloaded for layer in layers) else "at least "
            text = f"{received / 1e6:.1f} of {least}{total / 1e6:.1f} MB, {done} of {len(layers)} layers"
        else:
            return
        if text != self._told:
            self._told, self._due = text, self._clock() + _EVERY_SECONDS
            self._tell(text)
