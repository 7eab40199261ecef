"""The arguments with which a user can run one of the collection's playbooks on the host of a task."""

from __future__ import annotations

from typing import Any


def host_arguments(variables: dict[str, Any], *, becomes: bool) -> list[str]:
    """Returns the arguments of ansible-playbook that lead to the task's host, as the same user."""
    host, arguments = variables["inventory_hostname"], ["--become"] if becomes else []
    if host in variables["groups"]["all"]:
        arguments += (word for source in variables["ansible_inventory_sources"] for word in ("-i", source))
    return arguments if host == "localhost" else [*arguments, "-e", f"evenkeel_hosts={host}"]
