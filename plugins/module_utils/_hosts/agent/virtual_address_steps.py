"""The steps that give this control plane its part in the virtual address."""

from __future__ import annotations

from dataclasses import replace

from ..._core.errors import KubeError
from ..plan import steps
from ..system import keepalived
from .context import Context
from .local_node import read_record


def configure(context: Context, args: steps.ConfigureKeepalived) -> None:
    record, found = read_record(context.host), context.distribution.installation()
    if record is None or found is None:
        raise KubeError(f"{context.distribution.name} is not installed on this host.")
    # The plan of a new cluster cannot know the port.
    settings, proxy = replace(args.keepalived, api_port=found.api_port), record.settings.get("proxy_env", {})
    credentials = context.distribution.api_credentials()
    keepalived.configure(context.host, settings, credentials, args.family, proxy, context.deadline)


def remove(context: Context) -> None:
    keepalived.remove(context.host, context.deadline)


def await_address(context: Context) -> None:
    keepalived.await_address(context.host, context.deadline)
