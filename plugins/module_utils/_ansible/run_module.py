"""The options that all modules share, and the one place that turns results and errors into Ansible's."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict
from typing import Any

from .._containers.engine.connection import Connection
from .._containers.job import EngineJob
from .._core.deadline import LONGEST_TIMEOUT, Deadline
from .._core.errors import KubeError
from .._model import remedies
from .masking import MaskingModule

Spec = dict[str, dict[str, Any]]

_DEFAULT_TIMEOUT = 600
_CONNECTION: Spec = {
    "docker_host": {"type": "str", "aliases": ["docker_url"]},
    "tls": {"type": "bool", "default": False},
    "validate_certs": {"type": "bool", "default": False, "aliases": ["tls_verify"]},
    "ca_path": {"type": "path", "aliases": ["ca_cert", "tls_ca_cert", "cacert_path"]},
    "client_cert": {"type": "path", "aliases": ["tls_client_cert", "cert_path"]},
    "client_key": {"type": "path", "aliases": ["tls_client_key", "key_path"]},
}
STATE = {"type": "str", "default": "started", "choices": ["started", "present", "stopped", "restarted", "absent"]}
RUNTIME = {"type": "str", "default": "container", "choices": ["container", "host"]}
IGNORE_PROBLEMS: Spec = {"ignore_problems": {"type": "list", "elements": "str", "default": []}}
RAISE_LIMITS: Spec = {"raise_limits": {"type": "bool", "default": True}}
NODE_CHANGES: Spec = {
    "wait": {"type": "bool", "default": True},
    "preflight": {"type": "bool", "default": True},
    "delete_local_data": {"type": "bool", "default": False},
    "ignore_disruption_budgets": {"type": "bool", "default": False},
}


def run_module(
    run: Callable[[EngineJob, Mapping[str, Any]], None], options: Spec, sensitive: Collection[str] = (), **rules: Any
) -> None:
    """Parses a module's options, calls `run`, and exits with the job's result.

    `sensitive` names the options that may hold secrets. `rules` are AnsibleModule's, such as `required_if`.
    """
    spec = {**options, **_CONNECTION, "timeout": {"type": "int"}}
    module = MaskingModule(sensitive, argument_spec=spec, supports_check_mode=True, **rules)
    timeout = module.params["timeout"]
    params = {**module.params, "timeout": _DEFAULT_TIMEOUT if timeout is None else timeout}
    connection = Connection(**{name: params[name] for name in _CONNECTION})
    job = EngineJob(Deadline(params["timeout"], is_default=timeout is None), module.check_mode, connection=connection)
    failure = None
    try:
        if not 0 < params["timeout"] <= LONGEST_TIMEOUT:
            raise KubeError(f"timeout must be from 1 to {LONGEST_TIMEOUT} seconds, not {params['timeout']}.")
        run(job, params)
    except KubeError as error:
        failure, job.problems = str(error), list(error.problems)
    # The option `name` of a module that also has `cluster` is that of a node or of images.
    subject = job.subject or (params.get("cluster", params.get("name")), params.get("distribution"))
    reworded = _rewording(params, *subject)
    for cluster in job.result.get("clusters", ()):
        for problem in cluster["problems"]:
            problem["remedy"] = _rewording(params, cluster["name"], cluster["distribution"])(problem["remedy"])

    def shown(text: str) -> str:
        return job.scrubbed(reworded(text))

    problems = [
        {**asdict(problem), "message": shown(problem.message), "remedy": shown(problem.remedy)}
        for problem in dict.fromkeys((*job.problems, *job.warnings))
    ]
    for problem in dict.fromkeys(job.warnings):
        module.warn(shown(str(problem)))
    result = {"changed": job.changed, **job.result, "steps": job.steps, "problems": problems}
    if job.diff:
        result["diff"] = job.diff
    if failure is not None:
        module.fail_json(msg=shown(failure), **result)
    module.exit_json(**result)


def _rewording(params: Mapping[str, Any], name: str | None, distribution: str | None) -> Callable[[str], str]:
    """Returns the function that words a message for the task's user, who may have run a playbook of ours."""
    host = os.environ.get(remedies.VARIABLE)
    if host is None:
        return str
    engine = {option: params[option] for option in _CONNECTION}
    return remedies.Wording.in_containers(name or "", distribution or "kind", engine, shlex.split(host)).text
