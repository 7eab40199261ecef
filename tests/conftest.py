"""Make this checkout importable as ansible_collections.evenkeel.kube."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

sys.path.insert(
    0, subprocess.check_output([sys.executable, Path(__file__).parent / "lab/collection"], text=True).strip()
)
