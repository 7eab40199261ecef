"""What the function of a step is given besides its arguments."""

from __future__ import annotations

from .local_node import LocalNode
from .messages import Reply, Request


class Context:
    def __init__(self, local: LocalNode, request: Request, reply: Reply) -> None:
        self.local, self.request, self.reply = local, request, reply
        self.host, self.distribution, self.deadline = local.host, local.distribution, local.deadline
        # The node that the step is about, which may be on another host.
        self.node = request.step.node
