"""The inventory as a running task sees it."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping
from typing import Any

from ansible import constants, context
from ansible.utils.vars import load_extra_vars

from .._folders import is_our_playbook, is_ours
from . import checks
from .inventory import Host, Inventory
from .names import Target
from .tags import Tags


class _Templated(Mapping[str, Any]):
    """Some of a task's variables, each rendered when it is read."""

    def __init__(self, variables: Mapping[str, Any], templar: Any) -> None:
        self._variables, self._render = variables, templar.template

    def __getitem__(self, name: str) -> Any:
        return self._render(self._variables[name])

    def __contains__(self, name: object) -> bool:
        return name in self._variables

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    def __len__(self) -> int:
        return len(self._variables)


def inventory_of(task: Any, templar: Any, task_vars: dict[str, Any]) -> Inventory:
    """Return the inventory, with the variables that each host has in this task."""
    play, own = task.get_play(), task_vars["inventory_hostname"]
    if is_our_playbook(task_vars):
        # The play's variables include those of import_playbook, which hostvars lacks.
        of_play = {name: task_vars[name] for name in play.vars}
        direct = {*of_play, *load_extra_vars(task.get_loader())}
    else:
        # Extra variables and those of the user's play are for all its roles.
        of_play = {}
        direct = {*task.get_vars(), *(name for role in task.get_dep_chain() or () for name in role.vars)}
    shared = _Templated(of_play, templar)

    def load(name: str) -> Host:
        variables: Any = _Templated(task_vars, templar) if name == own else task_vars["hostvars"][name]
        if shared and name != own and name in task_vars["ansible_play_hosts_all"]:
            variables = ChainMap(shared, variables)  # type: ignore[arg-type]
        return Host(name, variables, variables["group_names"], direct)

    return Inventory(task_vars["groups"]["all"], task_vars["ansible_play_hosts_all"], load)


def tags_of(task: Any, task_vars: dict[str, Any]) -> Tags:
    """Return the run's tags, as a task in one of the collection's playbooks sees them."""
    named = context.CLIARGS.get("args") or ()
    is_alone = bool(named) and all(name.startswith("evenkeel.kube.") or is_ours(name) for name in named)
    # import_playbook gives its tags to the plays, and ours have none of their own.
    of_import = None if is_alone else list(task.get_play().tags)
    configured = constants.config.get_config_value("TAGS_SKIP")
    return Tags(list(task_vars["ansible_run_tags"]), list(task_vars["ansible_skip_tags"]), of_import, configured)


def role_faults(task: Any, templar: Any, task_vars: dict[str, Any], target: Target) -> list[str]:
    """Return the faults in the variables of a role. The collection's playbooks have checked theirs already."""
    if is_our_playbook(task_vars):
        return []
    inventory = inventory_of(task, templar, task_vars)
    return checks.of_role(inventory[task_vars["inventory_hostname"]], target, inventory)
