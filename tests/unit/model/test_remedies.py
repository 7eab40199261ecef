from __future__ import annotations

import ast
import re

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._model.remedies import ON_HOSTS, Wording
from ansible_collections.evenkeel.kube.plugins.plugin_utils._variables.names import (
    K3S_IN_CONTAINERS,
    K3S_ON_HOSTS,
    KIND,
    is_read,
)
from support.paths import ROOT

DEMO = Wording.in_containers("demo", "kind", {"docker_host": None, "tls": False}, [])
# The options and states of a module, and its name as the thing to run.
MODULES_TERMS = re.compile(
    r"\b(?!become|runtime)\w+: (true|false|started|present|stopped|restarted|absent|restored)\b|(?<!-e )kind_state"
    r"|(?<!cannot )\b[Ss]et \w+: |\b([Rr]un|with) (cluster|node|snapshot|etcd_member|coredns_hosts)\b(?! [a-z]+s\b)"
)
# No playbook runs the modules that these files belong to.
ONLY_MODULES = (
    "_containers/plan/node.py",
    "_commands/etcd_member.py",
    "_kube/dns/",
    "_hosts/",
    "_commands/coredns_hosts.py",
    "operations/node_hosts.py",
)


def messages():
    """Every string in the source that has several words and is not a docstring, with its place.

    An f-string is given whole, with X for each value.
    """
    for file in sorted((ROOT / "plugins/module_utils").rglob("*.py")):
        if file.name == "remedies.py" or any(part in str(file) for part in ONLY_MODULES):
            continue
        nodes = list(ast.walk(ast.parse(file.read_text())))
        docstrings = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
        parts = {id(part) for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values}
        for node in (node for node in nodes if id(node) not in docstrings and id(node) not in parts):
            text = text_of(node)
            if text.count(" ") > 1:
                yield f"{file.parent.name}/{file.name}:{node.lineno}:{node.col_offset}", text


def text_of(node):
    if isinstance(node, ast.JoinedStr):
        return "".join(part.value if isinstance(part, ast.Constant) else "X" for part in node.values)
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


@pytest.mark.parametrize(
    ("remedy", "shown"),
    [
        ("Run cluster with state: started.", "Run `ansible-playbook evenkeel.kube.up -e evenkeel_cluster=demo`."),
        (
            "Run cluster with recover: true.",
            "Run `ansible-playbook evenkeel.kube.up -e evenkeel_cluster=demo -e kind_recover=true`.",
        ),
        (
            "Then run snapshot with state: restored.",
            "Then run `ansible-playbook evenkeel.kube.restore -e evenkeel_cluster=demo -e evenkeel_snapshot=ARCHIVE`.",
        ),
        (
            "Set force: true, or add it to ignore_problems.",
            "Set evenkeel_force=true, or add it to evenkeel_ignore_problems.",
        ),
        (
            "Run cluster with image: a:5/b:v1.3 again.",
            "Run `ansible-playbook evenkeel.kube.up -e evenkeel_cluster=demo -e kind_image=a:5/b:v1.3` again.",
        ),
        ("Set distribution: k3s.", "Set evenkeel_distribution=k3s."),
        ("pull image: denied; distribution: ubuntu", "pull image: denied; distribution: ubuntu"),
        ("Choose another api_port.", "Choose another kind_api_port."),
        (
            "open /srv/api_port/x: wait: no, --tls_sans=a, kind_api_port",
            "open /srv/api_port/x: wait: no, --tls_sans=a, kind_api_port",
        ),
    ],
)
def test_options_become_variables_and_modules_become_commands(remedy, shown):
    assert DEMO.text(remedy) == shown


def test_a_command_leads_to_the_same_host_engine_and_distribution():
    engine = {"docker_host": "tcp://far:2376", "validate_certs": True, "ca_path": "/my files/ca.pem"}
    wording = Wording.in_containers("demo", "k3s", engine, ["-i", "my hosts.ini", "-e", "evenkeel_hosts=ci"])
    assert wording.text("cluster with state: absent") == (
        "`ansible-playbook evenkeel.kube.destroy -i 'my hosts.ini' -e evenkeel_hosts=ci -e evenkeel_cluster=demo"
        " -e evenkeel_distribution=k3s -e k3s_docker_host=tcp://far:2376 -e k3s_validate_certs=true"
        """ -e 'k3s_ca_path='"'"'/my files/ca.pem'"'"''`"""
    )


def test_no_message_leaves_a_playbooks_user_with_a_modules_terms():
    found = dict(messages())
    assert len(found) > 300
    assert {place: text for place, text in found.items() if MODULES_TERMS.search(DEMO.text(text))} == {}


@pytest.mark.parametrize(
    ("wording", "target"), [(DEMO, KIND), (Wording("k3s"), K3S_IN_CONTAINERS), (ON_HOSTS, K3S_ON_HOSTS)]
)
def test_every_variable_that_a_message_is_given_exists(wording, target):
    named = set()
    for _place, text in messages():
        named |= set(re.findall(r"\w+_\w+", wording.text(text))) - set(re.findall(r"\w+_\w+", text))
    assert len(named) > 3
    assert {name for name in named if not is_read(name, target)} == set()
