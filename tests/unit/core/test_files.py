"""Replacing a file atomically."""

from __future__ import annotations

import os

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError
from ansible_collections.evenkeel.kube.plugins.module_utils._core.files import OwnerError, replacing


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    return path


def write(path, content):
    with replacing(path, None) as file:
        file.write(content)


def test_without_a_mode_the_extended_attributes_stay(path):
    try:
        os.setxattr(path, "user.note", b"kept")
    except (AttributeError, OSError):
        pytest.skip("this file system has no extended attributes")
    write(path, b"new")
    assert (path.read_bytes(), os.getxattr(path, "user.note")) == (b"new", b"kept")


@pytest.mark.parametrize("content", [b"", b"new"])
def test_without_a_mode_the_mode_stays_and_the_time_does_not(path, content):
    path.chmod(0o440)
    os.utime(path, (1, 1))
    write(path, content)
    assert (path.stat().st_mode & 0o777, path.stat().st_mtime > 1) == (0o440, True)


def test_a_file_whose_owner_cannot_be_kept_is_left_as_it_is(path, monkeypatch):
    def refuse(*_arguments):
        raise PermissionError(1, "Operation not permitted")

    monkeypatch.setattr(os, "chown", refuse)
    with pytest.raises(OwnerError, match="cannot be written: Operation not permitted"):
        write(path, b"new")
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


def test_a_path_below_a_file_is_explained(path):
    with pytest.raises(KubeError, match="cannot be written"):
        write(path / "below", b"new")
