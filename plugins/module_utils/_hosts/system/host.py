"""The machine that runs the task: its commands and its files."""

from __future__ import annotations

import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import IO

from ..._core.commands import NOT_FOUND, CommandError, Completed, last_lines
from ..._core.deadline import Deadline
from ..._core.errors import DeadlineError, KubeError
from ..._core.files import replacing

# sudo's own PATH lacks some of these on some systems.
_FOLDERS = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin", "/snap/bin")


class Host:
    def __init__(self, root: str = "/") -> None:
        self._root = Path(root)

    def path(self, path: str) -> Path:
        return self._root / path.lstrip("/")

    def run(
        self,
        argv: Sequence[str],
        deadline: Deadline,
        stdin: bytes = b"",
        *,
        check: bool = True,
        env: Mapping[str, str] | None = None,
    ) -> Completed:
        """A program that is not installed ends with NOT_FOUND, as in a shell."""
        label = " ".join((Path(argv[0]).name, *argv[1:2]))
        deadline.check(label)
        path = os.pathsep.join((*os.get_exec_path(), *_FOLDERS))
        environment = {**os.environ, "PATH": path, "LC_ALL": "C.UTF-8", "LANGUAGE": "", **(env or {})}
        # Files, since a daemon that the command starts would keep a pipe open.
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            try:
                process = subprocess.Popen(
                    argv, stdin=subprocess.PIPE, stdout=output, stderr=errors, env=environment, start_new_session=True
                )
            except OSError as error:
                done = Completed(NOT_FOUND, b"", f"{argv[0]}: {error.strerror}")
            else:
                _finish(process, stdin, deadline, label)
                done = Completed(process.returncode, _content(output), _content(errors).decode(errors="replace"))
        if check and done.status:
            said = last_lines(f"{done.text}\n{done.stderr}")
            raise CommandError(f"{label} ended with status {done.status}{':' if said else '.'}\n{said}")
        return done

    def hostname(self) -> str:
        """As Kubernetes spells it."""
        return os.uname().nodename.lower()

    def has(self, path: str) -> bool:
        return self.path(path).exists()

    def read(self, path: str) -> str | None:
        """None if there is no such file."""
        try:
            return self.path(path).read_text(encoding="utf-8-sig", errors="replace")
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise KubeError(f"{path} cannot be read: {error.strerror}. The task needs become: true.") from error

    def read_all(self, *patterns: str) -> dict[str, str]:
        """The files that match these glob patterns, by path."""
        found = (file for pattern in patterns for file in sorted(self._root.glob(pattern.lstrip("/"))))
        paths = [f"/{file.relative_to(self._root)}" for file in found if file.is_file()]
        return {path: self.read(path) or "" for path in paths}

    def write(self, path: str, content: str, mode: int | None = 0o600) -> None:
        with self.replacing(path, mode) as file:
            file.write(content.encode())

    def replacing(self, path: str, mode: int | None = 0o600) -> AbstractContextManager[IO[bytes]]:
        return replacing(self.path(path), mode)

    def remove(self, path: str) -> None:
        self.path(path).unlink(missing_ok=True)


def _finish(process: subprocess.Popen[bytes], stdin: bytes, deadline: Deadline, label: str) -> None:
    try:
        process.communicate(stdin, deadline.remaining)
    except subprocess.TimeoutExpired as error:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        raise DeadlineError(f"Timed out waiting for {label}.") from error


def _content(file: IO[bytes]) -> bytes:
    file.seek(0)
    return file.read()
