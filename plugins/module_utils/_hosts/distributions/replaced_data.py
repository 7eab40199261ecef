"""Keeping data that is being replaced."""

from __future__ import annotations

import shutil
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path


def set_aside(paths: Sequence[Path], parent: Path) -> None:
    """In a new private folder each time, so that nothing kept is ever overwritten."""
    if paths:
        aside = tempfile.mkdtemp(prefix=time.strftime("evenkeel-aside-%Y%m%d-%H%M%S-"), dir=parent)
        for path in paths:
            shutil.move(path, aside)
