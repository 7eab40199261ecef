"""Watching the places where a secret could show to somebody who may not read the files that hold it."""

from __future__ import annotations

import base64
import re
from contextlib import contextmanager, suppress
from pathlib import Path

from support.live.clusters import docker, repeating


@contextmanager
def watching_processes():
    """Gives the command lines of this machine, those in containers too. One that lasts under 20 ms may be missed."""
    seen = set()

    def look():
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):
                seen.add(path.read_text(errors="replace"))

    with repeating(look, 0.02):
        yield seen


def inspect_data():
    listings = {"container": ("--all",), "volume": (), "network": ()}
    return "".join(
        docker(what, "inspect", *docker(what, "ls", "--quiet", *options).split()) for what, options in listings.items()
    )


def key_of(kubeconfig):
    """As the file has it, and each line of the key."""
    encoded = re.search(r"client-key-data: (\S+)", kubeconfig.read_text())[1]
    return [encoded, *lines_of_keys(base64.b64decode(encoded).decode())]


def lines_of_keys(text):
    return re.findall(r"(?m)^[\w+/]{64}$", text)


def check_free_of(secrets, places):
    assert all(secrets)
    assert all(places.values())
    assert [(secret[:12], name) for secret in secrets for name, text in places.items() if secret in text] == []
