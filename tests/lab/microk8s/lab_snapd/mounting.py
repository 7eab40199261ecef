"""Putting the MicroK8s snap in place and taking it away. A link stands for its mount."""

from __future__ import annotations

import shutil
from pathlib import Path

from lab_microk8s import cli, hooks
from lab_microk8s.layout import COMMON, DATA, SNAP, ExitError
from stand_in.runtime import RetryError, link

from . import services
from .state import SnapError

HOME = Path(__file__).parents[1]
BIN = Path("/snap/bin")


def unmount():
    for command in BIN.glob("microk8s*"):
        command.unlink()
    shutil.rmtree(SNAP.parent)


def install(revision):
    for folder in (COMMON, DATA.with_name(revision)):
        folder.mkdir(parents=True, exist_ok=True)
    link(SNAP.with_name(revision), HOME / "snap")
    for current in (SNAP, DATA):
        link(current, revision)
    try:
        hooks.install()
    except (ExitError, RetryError, ValueError) as error:
        unmount()
        shutil.rmtree(DATA.parent)
        task = f'Run install hook of "microk8s" snap if present (run hook "install": {error})'
        raise SnapError(f"cannot perform the following tasks:\n- {task}") from None
    for name in ("microk8s", *(f"microk8s.{command}" for command in cli.COMMANDS)):
        link(BIN / name, "/usr/bin/snap")
    services.write_units(revision)
    services.control("enable --now")


def remove():
    hooks.remove()
    services.remove_units()
    unmount()
    shutil.rmtree(DATA.parent)
    shutil.rmtree("/root/snap/microk8s", ignore_errors=True)
