"""The controller's part of a run on inventory hosts."""

from __future__ import annotations

from .._bytecode import cache_bytecode

cache_bytecode()
