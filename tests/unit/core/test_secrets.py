"""What a module prints holds no value of env, even when the engine quotes it back."""

from __future__ import annotations

import json

import pytest

from support.fake_engine import serving
from support.modules import codes, fail, succeed

SECRET = "s3cr3t-value"  # noqa: S105 - made up
IMAGES = {f"GET /images/{name}/json": {"Config": {"Entrypoint": ["/usr/local/bin/entrypoint"]}} for name in ("n", "b")}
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
