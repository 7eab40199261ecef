"""Checking an example in YAML against the real argument specs and parsers. Each check asserts."""

from __future__ import annotations

import io
import json
import re
from contextlib import redirect_stdout, suppress
from functools import cache
from importlib import import_module
from unittest.mock import patch

import yaml
from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible.module_utils.testing import patch_module_args
from ansible.playbook.play import Play
from ansible.playbook.task import Task

from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet.host_variables import parse_host_variables
from support.inventories import RUN
from support.paths import ROOT

PREFIX = "evenkeel.kube."
PLUGINS = "ansible_collections.evenkeel.kube.plugins"
ROLES = {
    path.parts[-3]: yaml.safe_load(path.read_text())["argument_specs"]["main"]["options"]
    for path in ROOT.glob("roles/*/meta/argument_specs.yml")
}
PUBLIC_ROLES = ("kind", "k3s", "microk8s", "preflight")
PLAYBOOKS = {path.stem for path in ROOT.glob("playbooks/*.yml")}
VARIABLE = re.compile(rf"(evenkeel|{'|'.join(PUBLIC_ROLES)})_[a-z0-9_]*[a-z0-9]")
_TASK_LISTS = ("pre_tasks", "tasks", "post_tasks", "handlers", "block", "rescue", "always")


@cache
def words_in(*folders):
    files = [path for folder in folders for path in (ROOT / folder).rglob("*") if path.is_file()]
    texts = [path.read_text(errors="replace") for path in files if path.suffix not in (".md", ".pyc")]
    return set(re.findall(r"\w+", "\n".join(texts)))


def plugin(kind, name):
    assert (ROOT / f"plugins/{kind}/{name}.py").exists(), f"no {name} in plugins/{kind}"
    return import_module(f"{PLUGINS}.{kind}.{name}")


@cache
def documented(kind, name, section):
    return yaml.safe_load(getattr(plugin(kind, name), section))


@cache
def signature(module):
    """What the module gives to AnsibleModule. One that is only an action plugin has just its documentation."""
    if not hasattr(plugin("modules", module), "main"):
        return documented("modules", module, "DOCUMENTATION")["options"], {}
    with patch.object(AnsibleModule, "__init__", side_effect=SystemExit) as made, suppress(SystemExit):
        plugin("modules", module).main()
    rules = {name: rule for name, rule in made.call_args.kwargs.items() if name.startswith(("required_", "mutually_"))}
    return made.call_args.kwargs["argument_spec"], rules


def is_template(value):
    return isinstance(value, str) and "{{" in value


def without_templates(value):
    """A password stays, since any text will do for one and a user name needs it."""
    if isinstance(value, dict):
        kept = {key: item for key, item in value.items() if not is_template(item) or key == "password"}
        return {key: without_templates(item) for key, item in kept.items()}
    if isinstance(value, list):
        return [without_templates(item) for item in value if not is_template(item)]
    return value


def validate(spec, given, **rules):
    """A template counts as given, and as right."""
    spec = {name: {"type": "raw"} if is_template(given.get(name)) else option for name, option in spec.items()}
    errors = ArgumentSpecValidator(spec, **rules).validate(given).error_messages
    assert not errors, errors


def check_module(module, given):
    spec, rules = signature(module)
    validate(spec, given, **rules)
    # Only where all that it could reach is the tests' engine, which does not exist.
    elsewhere = {"endpoints", "runtime", "docker_host", "kubeconfig", "config", "archive", "path", "dest"} & set(given)
    if not elsewhere and {"cluster", "name"} & set(given) and "timeout" in spec and module != "engine_host":
        names = {key: "demo" for key in ("cluster", "name") if is_template(given.get(key))}
        arguments = {**without_templates(given), **names, "_ansible_check_mode": True}
        with patch_module_args(arguments), redirect_stdout(io.StringIO()) as output, suppress(SystemExit):
            plugin("modules", module).main()
        result = json.loads(output.getvalue())
        assert [problem["code"] for problem in result["problems"]] == ["no_engine"], result["msg"]


def check_variables(given):
    for name in filter(VARIABLE.fullmatch, given):
        role = name.partition("_")[0]
        if role in ROLES:
            assert name in ROLES[role], f"the role {role} has no variable {name}"
            validate({name: ROLES[role][name]}, {name: given[name]})
        else:
            assert name in words_in("roles", "playbooks", "plugins"), f"nothing reads {name}"
    if "evenkeel_cluster_options" in given:
        check_module("cluster", {"name": "demo", "distribution": "k3s", **given["evenkeel_cluster_options"]})


def check_host(distribution, given):
    """As the fleet's first task reads a host's variables."""

    def under(prefix):
        return {
            key.removeprefix(prefix): value for key, value in without_templates(given).items() if key.startswith(prefix)
        }

    if distribution in ("k3s", "microk8s") and given.get("k3s_runtime") != "container":
        host, options = {**under("evenkeel_"), "role": "control_plane"}, {"name": "demo", **under(f"{distribution}_")}
        error = parse_host_variables(
            {"distribution": distribution, "host": host, "options": options, "run": RUN}, str
        ).error
        assert not error, error


def check_role(name, variables):
    check_variables(variables)
    if name.startswith(PREFIX):
        assert name.removeprefix(PREFIX) in ROLES, f"no role {name}"
        check_host(name.removeprefix(PREFIX), variables)


def check_playbook_name(name):
    assert name.removeprefix(PREFIX) in PLAYBOOKS, f"no playbook {name}"


def check_entry(entry):
    """A play, a block or a task."""
    check_variables(entry.get("vars", {}))
    for role in entry.get("roles", ()):
        check_role(role["role"], role)
    for key in _TASK_LISTS:
        for task in entry.get(key, ()):
            check_entry(task)
    keywords = {*(Play if "hosts" in entry else Task).fattributes, *_TASK_LISTS}
    actions = set(entry) - keywords
    assert len(actions) == (not {"hosts", "block"} & set(entry)), f"unknown keywords, or no action: {sorted(actions)}"
    for action in actions:
        if action.startswith(PREFIX):
            check_module(action.removeprefix(PREFIX), entry[action] or {})
        elif action.endswith("import_playbook"):
            check_playbook_name(entry[action])
        elif action.endswith(("include_role", "import_role")):
            check_role(entry[action]["name"], entry.get("vars", {}))


def check_group(group, inherited):
    assert set(group) <= {"vars", "hosts", "children"}, f"not a group: {sorted(group)}"
    shared = {**inherited, **group.get("vars", {})}
    for own in ({}, *group.get("hosts", {}).values()):
        variables = {**shared, **(own or {})}
        check_variables(variables)
        check_host(variables.get("evenkeel_distribution"), variables)
    for child in group.get("children", {}).values():
        check_group(child, shared)


def check_yaml(text):
    """Tasks or plays, an inventory, a source of the inventory plugin, options of `cluster`, or a part of its result."""
    example = yaml.safe_load(text)
    if isinstance(example, list):
        for entry in example:
            check_entry(entry)
    elif text.startswith("# molecule.yml"):
        assert example == yaml.safe_load((ROOT / "examples/molecule/molecule/default/molecule.yml").read_text())
    elif {"plugin", "compose"} & set(example):
        constructed = {"compose", "groups", "keyed_groups"}
        assert set(example) <= {*documented("inventory", "clusters", "DOCUMENTATION")["options"], *constructed}
        assert example.get("plugin", f"{PREFIX}clusters") == f"{PREFIX}clusters"
    elif all(isinstance(group, dict) and {"hosts", "children"} & set(group) for group in example.values()):
        check_group({"children": example}, {})
    elif set(example) == {"registry"}:
        sample = documented("modules", "cluster", "RETURN")["cluster"]["sample"]
        assert set(example["registry"]) == set(sample["registry"])
    else:
        check_module(
            "cluster", {"name": "demo", **({"distribution": "k3s"} if "k3s_config" in example else {}), **example}
        )
