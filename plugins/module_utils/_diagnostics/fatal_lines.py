"""Finding the line with which a program gave up, in any of the log formats that a cluster's programs write."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence

from .._core.terminal import without_escapes
from .._model.damaged_data import IN_DATABASE, MEMORY_FAULT
from .redaction import Redactor

_LONGEST = 500
# What a container runtime puts before each line. P marks a part of a longer line.
_CRI_FRAME = re.compile(r"(?m)^[0-9-]{10}T\S+ std(?:out|err) (?:P (.*)\n|F ?)")
_KLOG_HEADER = re.compile(r"^[IWEF][0-9]{4} [0-9:.]+ +[0-9]+ \S+\] ")
_LOGRUS = re.compile(r'^time="[^"]*" level=\w+ msg="((?:[^"\\]|\\.)*)"(.*)')
_FATAL = re.compile(
    r'^F[0-9]{4} |^E[0-9]{4} .*\] "(command failed|Failed to start (ContainerManager|cAdvisor))"'
    r"|level=(fatal|panic)|^FATA\["
    r'|^\{.*"level":"(fatal|panic)"|^\[FATAL\]|^Error: |^flag provided but not defined|^invalid value .* for flag'
    r"|^Incorrect Usage|Shutdown request received: |password rejected|Failed at step |^exec \S+: "
    r"|error while loading shared libraries|^evenkeel: k3s is not started|^Failed to allocate manager object: "
)
_PANIC = re.compile(r"^(panic|fatal error): ")
# For quoting several lines of a log in which more than one program writes.
FATAL_OR_PANIC = re.compile(f"{_FATAL.pattern}|{_PANIC.pattern}")
# Lines that a program writes while all is well, or as it is stopped.
_ROUTINE = re.compile(
    r'^[IW][0-9]{4} |^\[(INFO|WARNING)\]|level=(debug|info|warn)|"level":"(debug|info|warn)"|^(INFO|WARN)\[|^\s'
    r"|^Trace\[|^\S*:[0-9]+$|^CoreDNS-|^linux/|^maxprocs: |^Flag --|\[(INFO|WARNING)\]"
)
# A logger that panics writes its own, fuller line just before Go's.
_LINES_BEFORE_PANIC = 3
# k3s says this of a program that it has started, whose own error comes a little earlier.
_CHILD_EXITED = re.compile(r"exited: exit status [0-9]+")
_LINES_BEFORE_EXIT = 50


def fatal_line(log: str, *, ended: bool = False) -> str:
    """Returns the last line of a log that says why the program gave up, without its time and without secrets.

    `ended` says that the log is of one run, which is over. Its last line then counts unless that is routine, since
    CoreDNS and others do not mark the error that they exit with. Returns an empty text if no line says why.
    """
    lines = [line for line in _CRI_FRAME.sub(r"\1", without_escapes(log)).splitlines() if line.strip()]
    for index in reversed(range(len(lines))):
        if _PANIC.search(lines[index]):
            before = lines[max(0, index - _LINES_BEFORE_PANIC) : index]
            return quoted(next(filter(_FATAL.search, reversed(before)), _with_place(lines[index], lines[index:])))
        if _FATAL.search(lines[index]):
            return _with_own_error(quoted(lines[index]), lines[max(0, index - _LINES_BEFORE_EXIT) : index])
    return quoted(lines[-1]) if ended and lines and not _ROUTINE.search(lines[-1]) else ""


def _with_place(line: str, after: Sequence[str]) -> str:
    """Says of a memory fault that it was in etcd's database, if the first stack that Go printed shows that."""
    faulting = "\n".join(after).split("\ngoroutine ")[1:2]
    return line + IN_DATABASE if MEMORY_FAULT.search(line) and "bbolt" in "".join(faulting) else line


def _with_own_error(line: str, before: Sequence[str]) -> str:
    """Adds the error of the program that a line is about, if the line gives only its exit status."""
    earlier = next(filter(_FATAL.search, reversed(before)), "") if _CHILD_EXITED.search(line) else ""
    return f"{line}: {quoted(earlier)}" if earlier and not _CHILD_EXITED.search(earlier) else line


def quoted(line: str) -> str:
    """Returns a log line as a message quotes it. It is the same for every crash, so that tasks agree on it."""
    text = Redactor(()).text(_without_header(line.strip()))
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST // 2]} ... {text[-_LONGEST // 2 :]}"


def _without_header(line: str) -> str:
    if line.startswith("{"):
        try:
            entry = json.loads(line)
        except ValueError:
            # It was cut off, probably in its stack trace.
            entry = dict(re.findall(r'"(msg|error)":"((?:[^"\\]|\\.)*)"', line))
        return ": ".join(str(entry[key]) for key in ("msg", "error", "err") if entry.get(key)) or line
    logrus = _LOGRUS.match(line)
    text = logrus[1] + logrus[2] if logrus else _KLOG_HEADER.sub("", line)
    return re.sub(r'^"command failed" err="(.*)"$', r"\1", text).replace('\\"', '"')
