"""The steps that change the secrets which all nodes of a cluster share."""

from __future__ import annotations

from ..plan import steps
from .cluster_steps import transfer_leadership
from .context import Context
from .node_steps import await_service


def stage_token(context: Context, args: steps.StageToken) -> None:
    context.distribution.token_rotation().stage(args.token)


def rotate_token(context: Context, _args: steps.RotateToken) -> None:
    context.distribution.token_rotation().rotate()


def switch_token(context: Context, args: steps.SwitchToken) -> None:
    rotation = context.distribution.token_rotation()
    if context.node.is_control_plane:
        transfer_leadership(context)
    rotation.switch(args.token)
    context.distribution.start((), restart=True)
    await_service(context)
    rotation.finish()


def prepare_encryption(context: Context) -> None:
    context.distribution.prepare_encryption()


def encrypt_secrets(context: Context) -> None:
    context.distribution.encrypt_secrets()
