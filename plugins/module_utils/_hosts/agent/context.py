"""What the function of a step is given besides its arguments."""

from __future__ import annotations

from ..._core import progress
from .local_node import LocalNode
from .messages import Reply, Request


class StillWaitingError(Exception):
    """Ends a step so that the controller can show a line of progress. It is no KubeError, so nothing is undone."""


class Context:
    def __init__(self, local: LocalNode, request: Request, reply: Reply) -> None:
        self.local, self.request, self.reply = local, request, reply
        self.host, self.distribution, self.deadline = local.host, local.distribution, local.deadline
        # The node that the step is about, which may be on another host.
        self.node = request.step.node

    def report_wait(self, line: str) -> None:
        """Shows what a step that can be repeated is waiting for. Over SSH, only a reply reaches the controller."""
        if self.request.shows_progress:
            raise StillWaitingError(line)
        progress.send(line)
