"""Rewording messages for those who run the collection's playbooks and roles, and never see a module's options.

Messages are written for a module's user, in two forms that are recognised here: "cluster with state: absent", which
becomes a command, and an option such as "recover: true" or "api_address", which becomes a variable.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .._core.errors import Problem

# Set for a task of our own playbooks and roles, to the arguments of ansible-playbook that lead to the task's host.
VARIABLE = "_EVENKEEL_PLAYBOOK_ARGUMENTS"

_PLAYBOOKS = {"state: started": "up", "state: stopped": "stop", "state: absent": "destroy"}
_RUN = re.compile(r"\bcluster with ((?:state|recover): \w+|image: \S*\w)|\bsnapshot with state: restored")
# The options whose variables begin with evenkeel_ everywhere, and those for which that holds only on hosts.
_SHARED = ("force", "ignore_problems", "max_age")
_SHARED_ON_HOSTS = ("delete_local_data", "ignore_disruption_budgets")
# The others begin with the distribution's name.
_OF_CONTAINERS = (
    *_SHARED_ON_HOSTS,
    *("api_address", "api_port", "balancer_image", "control_planes", "docker_host", "merge_kubeconfig", "preflight"),
    *("raise_limits", "recover", "state", "tls_sans", "upgrade_batch", "upgrade_snapshots", "wait"),
)
# A name that is also a word counts as an option only if it has a value.
_OPTION = re.compile(r"(?<![\w/.=-])(?:(\w+): (true|false|started|restarted|stopped|absent)\b|(\w+_\w+)(?![\w/=-]))")
_DISTRIBUTION = re.compile(r"(?<=Set )distribution: ")


@dataclass(frozen=True)
class Wording:
    """The variables and commands with which a playbook's user acts on one cluster."""

    # The distribution of a cluster in containers. It is empty for a fleet, whose messages name playbooks already.
    distribution: str = ""
    # The arguments of ansible-playbook that select the cluster.
    arguments: tuple[str, ...] = ()

    @classmethod
    def in_containers(cls, cluster: str, distribution: str, engine: Mapping[str, Any], host: Sequence[str]) -> Wording:
        """`engine` holds the options of the connection to the engine, and `host` the arguments that lead there."""
        variables = {
            "evenkeel_cluster": cluster,
            # A cluster that is yet to be made would be kind.
            "evenkeel_distribution": distribution != "kind" and distribution,
            **{f"{distribution}_{option}": "true" if value is True else value for option, value in engine.items()},
        }
        extra = (word for name, value in variables.items() if value for word in ("-e", f"{name}={shlex.quote(value)}"))
        return cls(distribution, (*host, *extra))

    def text(self, message: str) -> str:
        """Returns the message with commands and variables in place of modules and options."""
        if self.distribution:
            message = _DISTRIBUTION.sub("evenkeel_distribution=", _RUN.sub(self._command, message))
        return _OPTION.sub(self._setting, message)

    def problem(self, problem: Problem) -> Problem:
        return replace(problem, message=self.text(problem.message), remedy=self.text(problem.remedy))

    def _command(self, found: re.Match[str]) -> str:
        option = found[1]
        if option is None:
            playbook, extra = "restore", ["-e", "evenkeel_snapshot=ARCHIVE"]
        elif option in _PLAYBOOKS:
            playbook, extra = _PLAYBOOKS[option], []
        else:
            playbook, extra = "up", ["-e", f"{self.distribution}_{option.replace(': ', '=')}"]
        return f"`{shlex.join(['ansible-playbook', f'evenkeel.kube.{playbook}', *self.arguments, *extra])}`"

    def _setting(self, found: re.Match[str]) -> str:
        option, value = found[1] or found[3], f"={found[2]}" if found[2] else ""
        if option == "volumes" and self.distribution:
            return f"evenkeel_snapshot_volumes{value}"
        if option in _SHARED or (option in _SHARED_ON_HOSTS and not self.distribution):
            return f"evenkeel_{option}{value}"
        return f"{self.distribution}_{option}{value}" if option in _OF_CONTAINERS and self.distribution else found[0]


ON_HOSTS = Wording()
