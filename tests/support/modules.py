"""Running the collection's modules as Ansible does: each in a process of its own, on JSON arguments."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from ansible_collections.evenkeel.kube import plugins
from support import returns

COLLECTIONS = str(Path(next(iter(plugins.__path__))).parents[3])


class Running:
    def __init__(self, module, arguments, *, env=None, prelude=""):
        target = f"ansible_collections.evenkeel.kube.plugins.modules.{module}"
        self.module = module
        self.began = time.monotonic()
        self.limit = arguments.get("timeout", 3000 if "upgrade_snapshots" in arguments else 600) + 60
        self.process = subprocess.Popen(
            [sys.executable, "-c", f"{prelude}\nfrom {target} import main\nmain()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env={**os.environ, "PYTHONPATH": COLLECTIONS, **(env or {})},
        )
        self.process.stdin.write(json.dumps({"ANSIBLE_MODULE_ARGS": arguments}))
        self.process.stdin.close()
        self.process.stdin = None

    def result(self):
        try:
            output, errors = self.process.communicate(timeout=self.limit)
        finally:
            self.process.kill()
        self.seconds = time.monotonic() - self.began
        assert "Traceback" not in errors, errors
        result = json.loads(output)
        # Since 2.22 a module tells the controller here what never to show.
        result.pop("_ansible_new_secrets", None)
        if "steps" not in result:
            # Ansible refused the options itself.
            assert result["msg"], result
        else:
            differences = returns.differences(self.module, result)
            assert not differences, f"The result differs from the module's RETURN: {differences}"
        print(f"{self.seconds:5.1f} s:", " ".join(f"{s['action']}={s['seconds']}" for s in result.get("steps", ())))
        return result


def attempt(module, *, check=False, environment=None, **arguments):
    arguments = {**arguments, "_ansible_check_mode": check, "_ansible_diff": True}
    return Running(module, arguments, env=environment).result()


def succeed(module, **arguments):
    result = attempt(module, **arguments)
    assert not result.get("failed"), result["msg"]
    return result


def fail(module, **arguments):
    result = attempt(module, **arguments)
    assert result.get("failed"), result
    return result


def refuse(module, code, **arguments):
    """Both check mode and the real run refuse, for that reason, and change nothing."""
    for check in (True, False):
        result = fail(module, check=check, **arguments)
        assert code in codes(result), result["msg"]
        assert not result["changed"]
    return result


def cycle(module, *, witness=lambda: None, repeat=True, **arguments):
    """Check, real, repeat: the check touches nothing and predicts the steps, and the repeat changes nothing."""
    before = witness()
    predicted = succeed(module, check=True, **arguments)
    assert witness() == before
    result = succeed(module, **arguments)
    assert predicted["changed"]
    assert result["changed"]
    assert steps(predicted) == steps(result)
    if repeat:
        before = witness()
        again = succeed(module, **arguments)
        assert not again["changed"], again["steps"]
        assert witness() == before
    return result


def steps(result):
    # Those of one wave start in any order.
    return sorted((step["action"], step["node"] or "") for step in result["steps"])


def actions(result):
    return [step["action"] for step in result["steps"]]


def codes(result):
    return {problem["code"] for problem in result.get("problems", ())}
