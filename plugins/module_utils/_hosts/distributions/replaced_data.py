"""Keeps the data that a restore, a recovery or a new installation replaces."""

from __future__ import annotations

import shutil
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path


def new_folder(parent: Path) -> Path:
    """Makes a private folder below `parent` for data to keep, so that nothing kept earlier is overwritten."""
    return Path(tempfile.mkdtemp(prefix=time.strftime("evenkeel-aside-%Y%m%d-%H%M%S-"), dir=parent))


def set_aside(paths: Sequence[Path], parent: Path) -> None:
    """Moves the paths into a new folder below `parent`."""
    if paths:
        aside = new_folder(parent)
        for path in paths:
            shutil.move(path, aside)
