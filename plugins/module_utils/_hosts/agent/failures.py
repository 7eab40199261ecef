"""A failure is an answer too: the controller decides what it means for the other hosts."""

from __future__ import annotations

from dataclasses import asdict

from ..._core.errors import KubeError
from ..model.state import Data


def as_reply(error: KubeError | OSError) -> Data:
    if isinstance(error, KubeError):
        return {"failure": str(error), "problems": [asdict(problem) for problem in error.problems]}
    return {"failure": f"{error.filename or 'A file'} cannot be used: {error.strerror or error}."}
