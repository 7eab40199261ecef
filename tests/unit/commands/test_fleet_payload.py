"""What a host has to compile when a run gathers its facts."""

from __future__ import annotations

import json
import subprocess
import sys
import zipfile
from collections import Counter

import pytest

from support.paths import ROOT

PLUGINS = ROOT / "plugins"
SCRIPT = """
import json, sys
sys.path.insert(0, sys.argv[1])
from plugins.module_utils._ansible.importing import compile_once
compile_once()
compiled = []
sys.addaudithook(lambda event, details: event == "compile" and compiled.append(details[1]))
from plugins.module_utils._commands import fleet_observe
from plugins.module_utils._hosts.agent import facts
name = facts.host_distribution(sys.argv[2]).name
loaded = [module.__file__ for key, module in sys.modules.items() if key.startswith("plugins.module_utils._kube")]
print(json.dumps([name, compiled, loaded]))
"""


@pytest.fixture(scope="module")
def payload(tmp_path_factory):
    path = tmp_path_factory.mktemp("payload") / "payload.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("plugins/__init__.py", "")
        for file in (PLUGINS / "module_utils").rglob("*.py"):
            archive.write(file, file.relative_to(PLUGINS.parent))
    return path


@pytest.mark.parametrize(("own", "other"), [("k3s", "microk8s"), ("microk8s", "k3s")])
def test_gathering_facts_compiles_one_distribution_once_and_no_planner(payload, own, other):
    done = subprocess.run([sys.executable, "-IS", "-c", SCRIPT, payload, own], capture_output=True, check=True)
    name, compiled, loaded = json.loads(done.stdout)
    counts = Counter(path.partition("module_utils/")[2] for path in compiled if "module_utils/" in path)
    assert (name, counts[f"_hosts/distributions/{own}/host/distribution.py"]) == (own, 1)
    assert [path for path, count in counts.items() if count > 1 and not path.endswith("__init__.py")] == []
    assert not counts.keys() & {
        f"_hosts/distributions/{other}/host/distribution.py",
        "_hosts/plan/site.py",
        "_hosts/plan/steps.py",
        "_core/job.py",
    }
    assert [path for path in counts if path.startswith("_containers")] == []
    assert loaded
    assert set(loaded) <= set(compiled)
