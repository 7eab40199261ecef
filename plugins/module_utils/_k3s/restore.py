"""What a snapshot of k3s holds, and what it takes to restore one."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from .._core.commands import failure_lines
from .._core.errors import KubeError
from .settings import FIXED, RANGES

# Names in an archive. The token encrypts the CAs and their keys, which are in the datastore.
TOKEN_FILE = "token"  # noqa: S105 - a name
SQLITE_FILE = "state.db"
# With a log file in its settings, k3s would write nothing to its output.
RESET_FLAGS = ("--cluster-reset", "--log=")
# What k3s logs once a reset has worked. Its exit status is 0 after some failures too.
RESET_DONE = "cluster membership has been reset"
_GAVE_UP = re.compile(r"level=fatal|^FATA\[|Shutdown request received|^panic: ")
_STORED_OBJECTS_DEPEND_ON = (*RANGES, "cluster-domain", "cluster-dns", "flannel-backend", "secrets-encryption")


def settings_to_match(values: Mapping[str, Any]) -> dict[str, str]:
    """Returns the settings of a server that a cluster must share with a snapshot, as an archive stores them."""
    return {key: str(values.get(key, FIXED[key]) or "its default") for key in _STORED_OBJECTS_DEPEND_ON}


def restore_flags(snapshot: str) -> tuple[str, str]:
    """Returns the flags that make `k3s server --cluster-reset` load the etcd snapshot at this path."""
    # With S3 in its settings, k3s would look for the file there.
    return "--etcd-s3=false", f"--cluster-reset-restore-path={snapshot}"


def reset_failure(log: str, token: str) -> KubeError:
    """Returns the error for a `k3s server --cluster-reset` that has not worked, with the telling lines of its log."""
    said = failure_lines(log.replace(token.strip().rpartition(":")[2], "..."), _GAVE_UP)
    return KubeError(f"k3s server --cluster-reset did not finish:\n{said}")
