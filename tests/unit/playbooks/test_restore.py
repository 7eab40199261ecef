"""What the playbook restore asks of the module snapshot, which is replaced by one that gives set answers."""

from __future__ import annotations

import json
import shutil
from pathlib import Path

import pytest

from support.modules import COLLECTIONS
from support.playbooks import play

MODULE = """
import json, pathlib
from ansible.module_utils.basic import AnsibleModule

def main():
    names = ("cluster", "path", "state")
    module = AnsibleModule({**{name: {} for name in names}, "force": {"type": "bool"}})
    folder, force = pathlib.Path(module.params["path"]).parent, module.params["force"]
    with (folder / "calls").open("a") as calls:
        print(force, file=calls)
    answer = {"steps": [], "problems": []} if force else json.loads((folder / "answer").read_text())
    (module.fail_json if answer["problems"] else module.exit_json)(msg="answered", **answer)

if __name__ == "__main__":
    main()
"""


@pytest.fixture(scope="module")
def collections(tmp_path_factory):
    folder, place = tmp_path_factory.mktemp("collections"), "ansible_collections/evenkeel/kube"
    for part in ("meta", "playbooks", "plugins", "roles"):
        shutil.copytree(Path(COLLECTIONS, place, part), folder / place / part)
    (folder / place / "plugins/modules/snapshot.py").write_text(MODULE)
    return str(folder)


@pytest.mark.parametrize(
    ("steps", "codes", "options", "calls"),
    [
        pytest.param(["join", "record"], [], [], "None", id="an unfinished restore goes on"),
        pytest.param([], ["already_restored"], [], "None True", id="a finished one is done again"),
        pytest.param(["record"], [], [], "None True", id="so is one that had nothing left to do"),
        pytest.param(["join"], [], ["-e", "evenkeel_force=true"], "True", id="force begins anew"),
        pytest.param(["record"], ["volume_data_missing"], [], "None", id="a failure is not tried again"),
    ],
)
def test_it_forces_only_a_restore_that_has_finished(collections, tmp_path, steps, codes, options, calls):
    answer = {"steps": [{"action": step} for step in steps], "problems": [{"code": code} for code in codes]}
    (tmp_path / "answer").write_text(json.dumps(answer))
    archive = json.dumps({"evenkeel_snapshot": str(tmp_path / "archive")})
    played = play(tmp_path, "restore", "-e", archive, *options, ANSIBLE_COLLECTIONS_PATH=collections)
    assert (tmp_path / "calls").read_text().split() == calls.split(), played.output
    assert bool(played.status) == ("volume_data_missing" in codes), played.output
