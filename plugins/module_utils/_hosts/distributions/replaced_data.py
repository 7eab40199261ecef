"""Keeps the data that a restore or a new installation replaces."""

from __future__ import annotations

import shutil
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path


def set_aside(paths: Sequence[Path], parent: Path) -> None:
    """Moves the paths into a new private folder below `parent`, so that nothing kept earlier is overwritten."""
    if paths:
        aside = tempfile.mkdtemp(prefix=time.strftime("evenkeel-aside-%Y%m%d-%H%M%S-"), dir=parent)
        for path in paths:
            shutil.move(path, aside)
