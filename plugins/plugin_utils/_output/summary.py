"""What a playbook for a cluster in containers says when its task has succeeded."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from .step_names import listed
from .steps import lines_of

Result = Mapping[str, Any]


def of_check(result: Result) -> Iterator[str]:
    """Yields the steps that a run in check mode has planned."""
    yield "A real run would take these steps:" if result["steps"] else "A real run would change nothing."
    yield from lines_of(result["steps"], planned=True)
    if not result["steps"]:
        yield from of_run(result)


def of_run(result: Result) -> Iterator[str]:
    """Yields what has become of the cluster, or of the images that were to be loaded."""
    return _of_images(result) if "images" in result else _of_cluster(result)


def _of_images(result: Result) -> Iterator[str]:
    verb = "is now" if result["changed"] else "was already"
    for image in result["images"]:
        yield f"{image['name']} {verb} in {listed(image['nodes'])}."


def _of_cluster(result: Result) -> Iterator[str]:
    cluster, actions = result["cluster"], {step["action"] for step in result["steps"]}
    name = cluster["name"]
    if cluster["state"] == "stopped":
        yield f"The cluster {name} is stopped, and keeps its data."
    elif cluster["state"] != "absent":
        yield from _running(cluster)
    elif "remove_container" in actions:
        yield f"The cluster {name} has been removed."
    elif actions:
        yield f"There was no cluster named {name}. What an earlier one had left behind has been removed."
    else:
        yield f"There is no cluster named {name}, so nothing was removed."


def _running(cluster: Result) -> Iterator[str]:
    versions = listed(node["version"] for node in cluster["nodes"])
    roles = Counter(node["role"].replace("_", " ") for node in cluster["nodes"])
    nodes = " and ".join(f"{count} {role}{'s' * (count > 1)}" for role, count in sorted(roles.items()))
    state = "is ready" if cluster["healthy"] else "has been started, but is not ready"
    release = f"{cluster['distribution']} {versions}".rstrip()
    yield f"The cluster {cluster['name']} {state}: {release}, {nodes}."
    details = {
        "API": cluster["api_url"],
        "Ports": ", ".join(cluster["ports"]),
        "Registry": (cluster["registry"] or {}).get("host"),
    }
    yield from (f"{label}: {value}" for label, value in details.items() if value)
    if cluster["kubeconfig"]:
        yield from ("", f"export KUBECONFIG={shlex.quote(cluster['kubeconfig'])}")
