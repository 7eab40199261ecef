"""Join tokens, and the command add-node."""

from __future__ import annotations

import argparse
import fcntl
import json
import secrets
import time

import yaml

from . import certs, host
from .layout import CREDENTIALS, ExitError, flag, read

TOKENS = CREDENTIALS / "cluster-tokens.txt"
PERSISTENT = CREDENTIALS / "persistent-cluster-tokens.txt"
CALLBACK = CREDENTIALS / "callback-token.txt"


def agent_port():
    return int(flag("cluster-agent", "--bind", ":25000").rpartition(":")[2])


def consume(token):
    """Return whether the token is good. One with no expiry is good once."""
    if token in read(PERSISTENT).split():
        return True
    with TOKENS.open("r+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        lines = file.read().split()
        if token in lines and "|" not in token:
            lines.remove(token)
            file.seek(0)
            file.truncate()
            file.writelines(f"{line}\n" for line in lines)
            return True
    entries = [line.split("|") for line in lines if "|" in line]
    return any(name == token and int(expiry) > time.time() for name, expiry in entries)


def add_node(words):
    parser = argparse.ArgumentParser("microk8s add-node")
    parser.add_argument("--token", "-t", default=secrets.token_hex(16))
    parser.add_argument("--token-ttl", "-l", type=int, default=-1)
    formats = ("pretty", "short", "token", "token-check", "json", "yaml")
    parser.add_argument("--format", choices=formats, default="pretty")
    options = parser.parse_args(["--help"] if any("help" in word for word in words) else words)
    if len(options.token) < 32:
        raise ExitError(1, "Invalid token size.  It must be 32 characters long.")
    expiry = "" if options.token_ttl == -1 else f"|{int(time.time()) + options.token_ttl}"
    with TOKENS.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(f"{options.token}{expiry}\n")

    token = f"{options.token}/{certs.own_check()}"
    urls = [f"{ip}:{agent_port()}/{token}" for ip in host.addresses()]
    commands = "\n".join(f"microk8s join {url}" for url in urls)
    first = f"microk8s join {host.default_address()}:{agent_port()}/{token}"
    outputs = {
        "pretty": f"On the node that is to join, run:\n{first}\n\nFor a worker:\n{first} --worker\n\n"
        f"Through any of this node's addresses:\n{commands}",
        "short": commands,
        "token": options.token,
        "token-check": token,
        "json": json.dumps({"token": token, "urls": urls}, indent=2),
        "yaml": yaml.safe_dump({"token": token, "urls": urls}),
    }
    print(outputs[options.format])
