"""No value of a sensitive option is shown or logged, and nothing else is masked because of one."""

from __future__ import annotations

import json
from importlib.util import find_spec

import pytest

from support.fake_engine import serving
from support.modules import Running, codes, fail, succeed
from support.progress_playbooks import playing

SECRET = "s3cr3t-value"  # noqa: S105 - made up
IMAGES = {f"GET /images/{name}/json": {"Config": {"Entrypoint": ["/usr/local/bin/entrypoint"]}} for name in ("n", "b")}
HAS_SECRET_REGISTRY = find_spec("ansible.module_utils.secrets") is not None
DEMO = {"name": "demo", "image": "n", "balancer_image": "b"}


def test_a_plan_shows_the_names_in_env_and_blanks_nothing_else():
    with serving(IMAGES) as engine:
        env = {"TOKEN": SECRET, "DEBUG": 1, "CLUSTER": "demo"}
        result = succeed("cluster", check=True, docker_host=engine.url, env=env, **DEMO)
    assert SECRET not in json.dumps(result)
    after = result["diff"]["after"]
    assert after["env"] == ["CLUSTER", "DEBUG", "TOKEN"]
    assert after["api"].startswith("127.0.0.1:")
    assert result["cluster"]["name"] == "demo"


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        (f"bad {SECRET}-longer and {SECRET}", "bad ******** and ********"),
        ("proxyconnect http://me:pa@ssword@proxy.test:3128", "proxyconnect http://me:********@proxy.test:3128"),
    ],
    ids=["env", "password in a URL"],
)
def test_a_failure_that_quotes_a_secret(said, shown):
    with serving({"POST /images/create": (500, {"message": said})}) as engine:
        result = fail("cluster", docker_host=engine.url, env={"A": SECRET, "B": f"{SECRET}-longer"}, **DEMO)
    assert shown in result["msg"]
    assert shown in result["problems"][0]["message"]
    assert SECRET not in json.dumps(result)


def test_a_warning_that_quotes_a_secret():
    replies = {**IMAGES, "POST /containers/create": (500, {"message": f"cannot set {SECRET}"})}
    with serving(replies) as engine:
        result = fail("cluster", docker_host=engine.url, env={"TOKEN": SECRET}, **DEMO)
    assert "not_surveyed" in codes(result)
    assert "cannot set ********" in json.dumps(result["warnings"])
    assert SECRET not in json.dumps(result)


@pytest.mark.parametrize(
    "arguments",
    [{"env": {f"TOKEN={SECRET}": None}}, {"env": {"TOKEN": [SECRET]}}, {"env": {"TOKEN": SECRET}, "state": "sideways"}],
    ids=["in the name", "in a list", "beside another mistake"],
)
def test_a_mistake_in_the_options_does_not_show_env(arguments):
    result = fail("cluster", name="demo", **arguments)
    assert "no_engine" not in codes(result)
    assert SECRET not in json.dumps(result)


@pytest.mark.parametrize("state", ["started", "sideways"], ids=["accepted", "refused by Ansible"])
def test_no_value_of_a_sensitive_option_is_in_the_invocation_or_in_syslog(state, tmp_path):
    log = tmp_path / "syslog"
    prelude = (
        "import sys, syslog; sys.modules['systemd'] = None\n"
        f"syslog.syslog = lambda _level, line: open({str(log)!r}, 'a').write(line)"
    )
    options = {
        "env": {"COLOUR": "ordinary-1"},
        "k3s_config": {"servers": {"node-label": ["a=ordinary-2"]}},
        "registries": {"mirrors": {"docker.io": {"endpoint": ["http://ordinary-3"]}}},
        "config": {"kind": "Simple", "apiVersion": "k3d.io/v1alpha5", "token": "ordinary-4"},
    }
    log.touch()
    with serving(IMAGES) as engine:
        arguments = {**DEMO, **options, "state": state, "docker_host": engine.url, "_ansible_check_mode": True}
        if HAS_SECRET_REGISTRY:
            arguments["_ansible_inject_invocation"] = True
        result = Running("cluster", arguments, prelude=prelude).result()
    shown = result["invocation"]["module_args"]
    assert [shown[name] for name in ("name", *options)] == ["demo", *["********"] * 4]
    assert ("name=demo" in log.read_text()) == (state == "started")
    assert "ordinary" not in json.dumps(result) + log.read_text()


def test_ansible_masks_a_secret_that_the_module_lets_through():
    careless = (
        "from ansible_collections.evenkeel.kube.plugins.module_utils._commands import cluster\n"
        "cluster.run = lambda job, params: job.diff.update(after=params['env'])"
    )
    env = {"TOKEN": SECRET, "HTTPS_PROXY": "http://me:letmein@proxy.test", "DEBUG": "1", "ZONE": "Europe/Berlin"}
    output, _errors = Running("cluster", {"name": "demo", "env": env}, prelude=careless).process.communicate(timeout=60)
    result = json.loads(output)
    if HAS_SECRET_REGISTRY:
        assert set(result["_ansible_new_secrets"]) == {SECRET, "letmein"}
    else:
        masked = {"TOKEN": "VALUE_SPECIFIED_IN_NO_LOG_PARAMETER", "HTTPS_PROXY": "http://me:********@proxy.test"}
        assert result["diff"]["after"] == {**env, **masked}


def test_a_password_that_is_the_name_of_the_cluster_leaves_the_result_whole():
    with serving(IMAGES) as engine:
        options = {**DEMO, "name": "staging", "env": {"PASSWORD": "staging"}}
        result = succeed("cluster", check=True, docker_host=engine.url, **options)
    assert result["cluster"]["name"] == "staging"


def test_a_password_that_is_a_word_of_a_problem_code_leaves_the_code_whole(tmp_path):
    result = fail("cluster", name="demo", docker_host=f"unix://{tmp_path}/none", env={"PASSWORD": "engine"})
    assert codes(result) == {"no_engine"}


@pytest.mark.parametrize("host", ["near", "far"])
def test_a_verbose_playbook_shows_no_value_and_masks_no_ordinary_one_later(host, tmp_path):
    values = {"FIRST": SECRET, "SECOND": "ordinary-1"}
    env = {"TOKEN": "{{ lookup('env', 'FIRST') }}", "COLOUR": "{{ lookup('env', 'SECOND') }}", "A": "1", "B": "running"}
    with serving(IMAGES) as engine:
        tasks = [
            {
                "evenkeel.kube.cluster": {**DEMO, "docker_host": engine.url, "env": env},
                "check_mode": True,
                "diff": True,
            },
            {"debug": {"msg": "{{ 'RUNNING 101' | lower }}"}},
        ]
        with playing(tmp_path, {"hosts": host, "tasks": tasks}, ANSIBLE_VERBOSITY="3", **values) as run:
            output = "".join(run.communicate(timeout=600))
    assert run.returncode == 0, output
    assert "running 101" in output
    assert [value for value in values.values() if value in output] == []
