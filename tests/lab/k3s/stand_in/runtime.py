"""Logging, threads and child processes. k3s is one process, so here too the end of any part is the end of all."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path

HOME = Path(__file__).parents[1]
# The container image has the bundled programs in /bin. A test host keeps them out of sight.
ON_HOST = (HOME / "bin").is_dir()


class FatalError(Exception):
    """Ends k3s with this message."""


class RetryError(Exception):
    """May pass with time."""


def log(level, message):
    stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    os.write(2, f'time="{stamp}" level={level} msg={json.dumps(str(message))}\n'.encode())


def info(message):
    log("info", message)


def die(message):
    log("fatal", message)
    os._exit(1)


def guarded(function, *arguments):
    try:
        function(*arguments)
    except (FatalError, RetryError) as error:
        die(error)
    except Exception as error:  # noqa: BLE001
        traceback.print_exc()
        die(f"fault in the stand-in: {error!r}")


def background(function, *arguments):
    threading.Thread(target=guarded, args=(function, *arguments), daemon=True).start()


def retry(complaint, function, *arguments, pause=0.3):
    """Call until it stops raising RetryError, and say why about every five seconds."""
    said = time.monotonic() - 4
    while True:
        try:
            return function(*arguments)
        except RetryError as error:
            if time.monotonic() - said >= 5:
                info(f"{complaint}: {error}")
                said = time.monotonic()
        time.sleep(pause)


def every(seconds, complaint, function):
    while True:
        retry(complaint, function, pause=1)
        time.sleep(seconds)


def write(path, content, mode=0o600):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{threading.get_ident()}")
    scratch.touch(mode)
    scratch.chmod(mode)
    scratch.write_bytes(content if isinstance(content, bytes) else content.encode())
    scratch.replace(path)
    return path


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(target)


def template(name, **values):
    text = (HOME / "templates" / name).read_text()
    for key, value in values.items():
        text = text.replace(f"@{key.upper()}@", str(value))
    return text


def run(*command):
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if result.returncode:
        raise RetryError(result.stderr.strip().rpartition("\n")[2])
    return result.stdout


def spawn(program, arguments, **streams):
    """Start a program that the kernel kills when the calling thread ends."""
    # Memory is cheaper than processor time on a machine that runs five servers.
    environment = {"GOGC": "200", **os.environ}
    command = [HOME / "setpriv", "--pdeathsig", "KILL", program, *arguments]
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, env=environment, **streams)


def supervise(program, arguments, output=sys.stderr):
    def watch():
        status = spawn(program, arguments, stdout=output, stderr=output).wait()
        raise FatalError(f"{Path(program).name} exited: exit status {status}")

    background(watch)


def merge_arguments(defaults, extras):
    """A user's `name=value` replaces our value, `name+=` and `name-=` add to it, and a repeated name repeats."""
    given = {}
    for extra in extras:
        key, equals, value = extra.removeprefix("--").partition("=")
        name = key.rstrip("+-")
        base = [defaults[name]] if key != name and name in defaults else []
        values = given.setdefault(name, base)
        values.insert(0 if key.endswith("-") else len(values), value if equals else "true")
    merged = {**{name: [value] for name, value in defaults.items()}, **given}
    return [f"--{name}={value}" for name in sorted(merged) for value in merged[name]]


def announce(name, defaults, extras):
    arguments = merge_arguments(defaults, extras)
    info(f"Running {name} {' '.join(arguments)}")
    return HOME / name, arguments
