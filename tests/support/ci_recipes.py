"""The shell scripts of the recipes in examples/ci."""

from __future__ import annotations

import yaml

from support.paths import ROOT

FOLDER = ROOT / "examples/ci"
GITHUB = yaml.safe_load((FOLDER / "github-actions.yml").read_text())["jobs"]["test"]
GITLAB = yaml.safe_load((FOLDER / "gitlab-ci.yml").read_text())["test-on-kubernetes"]
SCRIPTS = [
    *(step["run"] for step in GITHUB["steps"] if "run" in step),
    *("\n".join(GITLAB[part]) for part in ("before_script", "script", "after_script")),
]
