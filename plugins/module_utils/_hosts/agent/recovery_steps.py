"""The steps that rebuild a datastore which has lost its majority. Each checks again what its plan relied on."""

from __future__ import annotations

import json
from dataclasses import asdict

from ..._core.deadline import NotYetError
from ..._core.errors import RefusalError, ReplanError, warning
from ..._model.programs import ProgramError
from ..plan import steps
from .context import Context
from .local_node import GIVEN_UP, read_given_up
from .node_steps import await_service
from .watching import watching_node

_ATTEMPT_SECONDS = 15


def await_member(context: Context) -> None:
    distribution, deadline, name = context.distribution, context.deadline, context.node.name

    def check_whole() -> None:
        found = distribution.installation()
        if found and not found.whole:
            raise ReplanError(f"{name} has lost its data or its membership.")

    def answers() -> None:
        check_whole()
        store = distribution.store().observe(deadline.within(_ATTEMPT_SECONDS))
        member = store.member_of(context.node)
        if not store.quorum and not (member and member.leaderless and distribution.recovery().log_position()):
            raise NotYetError("it does not answer")

    try:
        with watching_node(context.local, name, has_quorum=lambda: False):
            deadline.poll(answers, f"the datastore on {name}", 1)
    except ProgramError:
        check_whole()
        raise


def await_election(context: Context, args: steps.AwaitElection) -> None:
    if not context.distribution.store().observe_when_stable(context.deadline).quorum:
        raise RefusalError(*args.otherwise)


def stop(context: Context) -> None:
    if context.distribution.store().observe_when_stable(context.deadline).quorum:
        raise ReplanError("The datastore has its quorum again.")
    context.distribution.stop()


def set_data_aside(context: Context) -> None:
    context.distribution.backups().clear()


def recover(context: Context, args: steps.Recover) -> None:
    # First, so that the next run knows them if this one is cut short.
    given_up = dict.fromkeys((*read_given_up(context.host), *args.given_up))
    context.host.write(GIVEN_UP, json.dumps(list(map(asdict, given_up))))
    context.distribution.recovery().rebuild()
    message = f"The datastore was rebuilt from {context.node.name}. Writes that only the lost members had are gone."
    remedy = "Its former data stays on that host, in a folder evenkeel-aside-*."
    context.reply.warnings.append(warning("recovered", message, remedy, context.node.name))
    context.distribution.start((), restart=True)
    await_service(context)
