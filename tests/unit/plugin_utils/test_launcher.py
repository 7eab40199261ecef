"""A module that is started from the installed collection, through the real ansible-playbook."""

from __future__ import annotations

import base64
import json
import re
import sys
from pathlib import Path

import pytest

from ansible_collections.evenkeel.kube.plugins.plugin_utils._ansible_internals import LAUNCHER_VERSIONS
from support.fake_engine import serving
from support.progress_playbooks import playing

ODD = 'a\'b"""c\\d\né\u2028$(id)'
TESTS = Path(__file__).parents[2]
# In place of the Docker SDK, it tells how the module was started.
TELLING = "import sys; raise OSError('packed' if 'payload' in str(sys.path) else 'installed')"


def test_it_is_for_the_versions_that_the_tests_run_on():
    locks = [(TESTS / name).read_text() for name in ("requirements.lock", "tools/environments/newest.lock")]
    assert set(LAUNCHER_VERSIONS) == {re.search(r"(?m)^ansible-core==(\d+\.\d+)\.", lock)[1] for lock in locks}


def test_another_version_of_ansible_packs_the_module(tmp_path):
    for name, text in {
        "controller/sitecustomize.py": "from ansible import release; release.__version__ = '2.190.0'",
        "module/docker.py": TELLING,
    }.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    task = {"evenkeel.kube.cluster": {"name": "demo"}, "environment": {"PYTHONPATH": str(tmp_path / "module")}}
    controller = str(tmp_path / "controller")
    with (
        serving() as engine,
        playing(tmp_path, {"tasks": [task]}, DOCKER_HOST=engine.url, PYTHONPATH=controller) as run,
    ):
        output, errors = run.communicate(timeout=600)
    assert ": packed." in output, output + errors


def test_it_behaves_as_a_packed_one(tmp_path):
    def task(label, arguments=(), **keywords):
        module = {"evenkeel.kube.cluster": {"name": "demo", **dict(arguments)}}
        return {**module, "register": label, "ignore_errors": True, **keywords}

    def library(name, text):
        (tmp_path / name).mkdir()
        (tmp_path / name / f"{name}.py").write_text(text)
        return {"PYTHONPATH": str(tmp_path / name)}

    telling = library("docker", TELLING)
    # The playbook's folder is where a module runs.
    (tmp_path / "yaml.py").write_text("raise SystemExit")
    other_python = Path(sys.executable).parent / "../bin" / Path(sys.executable).name
    tasks = [
        task("own", environment=telling),
        task("other", environment=telling, vars={"ansible_python_interpreter": str(other_python)}),
        task("odd", {"state": ODD}),
        task("unknown", {"colour": "red"}),
        task("missing", {"create": False}),
        task("crash", environment=library("queue", "raise OSError('out of order')")),
    ]
    messages = f"[{', '.join(entry['register'] for entry in tasks)}] | map(attribute='msg')"
    tasks.append({"debug": {"msg": "@{{ " + messages + " | to_json | b64encode }}@"}})
    with serving() as engine, playing(tmp_path, {"tasks": tasks}, DOCKER_HOST=engine.url) as run:
        output, errors = run.communicate(timeout=600)
    assert run.returncode == 0, output + errors
    own, other, odd, unknown, missing, crash = json.loads(base64.b64decode(re.findall(r'"@([\w+/=]+)@"', output)[-1]))
    assert ": installed." in own
    assert ": packed." in other
    assert odd.endswith(f"got: {ODD}")
    assert unknown.startswith("Unsupported parameters for (evenkeel.kube.cluster) module: colour")
    assert missing.startswith("There is no cluster named 'demo' to start.")
    assert crash.endswith("out of order")
    assert {call.split()[0] for call, _body in engine.calls} == {"GET"}


def test_the_module_masks_the_secrets_that_the_controller_knows(tmp_path):
    pytest.importorskip(
        "ansible.module_utils.secrets", reason="only ansible-core 2.22 and newer keep a list of secrets"
    )
    (tmp_path / "module").mkdir()
    # Backwards, or the controller would mask it in the result.
    (tmp_path / "module/docker.py").write_text(
        "from ansible.module_utils.secrets import mask_secrets; raise OSError(mask_secrets('from-the-vault')[::-1])"
    )
    task = {
        "evenkeel.kube.cluster": {"name": "{{ 'from-the-vault' | register_secret }}"},
        "environment": {"PYTHONPATH": str(tmp_path / "module")},
    }
    with serving() as engine, playing(tmp_path, {"tasks": [task]}, DOCKER_HOST=engine.url) as run:
        output, errors = run.communicate(timeout=600)
    assert "$REDACTED$"[::-1] in output, output + errors
