"""Works out which parts of a fleet's playbook --tags and --skip-tags select.

A plan spans the parts, so tags cannot select tasks. The tasks always run, and the planner is told the parts.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from ...module_utils._core.errors import KubeError
from ...module_utils._hosts.plan.parts import ALL_PARTS, KUBECONFIG, PREFLIGHT

# The playbooks list these with a task that does nothing else. All but `site` can only skip theirs.
OFFERED = {"site": ALL_PARTS, **dict.fromkeys(("remove_node", "restore", "upgrade"), (KUBECONFIG,))}
_ANSIBLES = {"all", "always", "never", "tagged", "untagged"}
_MOLECULES = {"notest", "molecule-notest", "molecule-idempotence-notest"}


@dataclass(frozen=True)
class Tags:
    run: Collection[str]
    skip: Collection[str]
    # Those of the import_playbook that has led here. None if the playbook is run by itself.
    of_import: Collection[str] | None
    # Those that Ansible's configuration skips in every playbook.
    always_skipped: Collection[str] = ()


def selected_parts(playbook: str, tags: Tags) -> list[str]:
    """Returns the parts to run. There are none if the tags are meant for the user's other plays."""
    offered, inherited = OFFERED.get(playbook, ()), {*(tags.of_import or ())}
    # As Ansible would choose, if the playbook's tasks had no tags but those of the import.
    general = set() if "never" in inherited else {"all", "tagged" if inherited else "untagged"}
    whole = "always" in inherited or not {*general, *inherited}.isdisjoint(tags.run)
    parts = [part for part in ALL_PARTS if whole or (playbook == "site" and part in tags.run)]
    parts = [part for part in parts if part not in offered or part not in tags.skip]
    if "all" in tags.skip or ("untagged" in tags.skip and not inherited):
        parts = []
    if tags.of_import is None:
        _check(playbook, tags, parts)
    return parts


def _check(playbook: str, tags: Tags, parts: Collection[str]) -> None:
    """Refuses tags that would have no effect, or with which the playbook would do nothing."""
    offered = OFFERED.get(playbook, ())
    known = f"Its tags are {', '.join(offered)}." if offered else "It has none, and runs as a whole."
    if playbook != "site" and offered:
        known = f"It runs as a whole, and only takes --skip-tags {', '.join(offered)}."
    skipped = {*tags.skip} - {*tags.always_skipped, *_MOLECULES}
    if unknown := sorted({*tags.run, *skipped} - {*offered, *_ANSIBLES}):
        raise KubeError(f"{playbook} has no tag {', '.join(unknown)}. {known}")
    if not parts:
        raise KubeError(f"With these tags, {playbook} would do nothing. {known}")


def check_for_kind(playbook: str, parts: Collection[str], distributions: Collection[str]) -> None:
    """Refuses parts that a kind cluster does not have, since one module does all its work."""
    if "kind" in distributions and len(parts) < len(ALL_PARTS) and list(parts) != [PREFLIGHT]:
        only = ", or with --tags preflight" if playbook == "site" else ""
        raise KubeError(f"On hosts with kind clusters, {playbook} runs as a whole{only}. Leave them out with --limit.")
