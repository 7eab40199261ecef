from __future__ import annotations

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import RefusalError
from ansible_collections.evenkeel.kube.plugins.module_utils._core.packages import require


def test_a_mere_folder_is_not_the_package(tmp_path, monkeypatch):
    (tmp_path / "just_a_folder").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(RefusalError, match="just_a_folder is not installed"):
        require("just_a_folder")


def test_a_package_that_lacks_its_own_dependency_is_explained(tmp_path, monkeypatch):
    (tmp_path / "half_installed.py").write_text("import its_dependency\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(RefusalError, match=r"Half cannot be imported .*its_dependency.*pip install Half"):
        require("half_installed", "Half")
