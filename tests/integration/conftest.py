from __future__ import annotations

import pytest

from support.live.etcds import Etcds


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Keeps the tests away from the developer's own kubeconfig files."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        patch.delenv("KUBECONFIG", raising=False)
        yield


@pytest.fixture
def etcds(tmp_path):
    members = Etcds(tmp_path)
    yield members
    members.close()
