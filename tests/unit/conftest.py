from __future__ import annotations

import os

import pytest
from hypothesis import settings

settings.register_profile("unit", deadline=None, derandomize=True, database=None, max_examples=60)
settings.load_profile("unit")


@pytest.fixture(autouse=True)
def private_environment(tmp_path, monkeypatch):
    """Keeps the tests away from the developer's own engine and kubeconfig files."""
    for name in list(os.environ):
        if name.startswith(("DOCKER_", "EVENKEEL_", "KUBECONFIG")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path.parent}/none.sock")
