"""One container: starting and stopping it, its networks, running commands in it, and its files."""

from __future__ import annotations

import io
import math
import tarfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from http import HTTPStatus
from pathlib import PurePosixPath
from typing import Any, TypeVar

from ..._core.commands import CommandError, Completed, last_lines
from ..._core.deadline import Deadline, NotYetError
from ..._core.errors import DeadlineError, RefusalError
from ..._core.streams import Sink
from ..model import podman
from .client import Engine, EngineError
from .execs import Exec
from .shells import LONGEST_INPUT

# The command waits for a first line, because the SDK loses output that arrives with the reply's headers.
# `head` ends its input, because not every transport can half-close. `timeout` ends it if we no longer can.
_WRAPPER = 'read -r go && size=$1 limit=$2 && shift 2 && head -c "$size" | timeout -s KILL "$limit" "$@"'
# The same for input whose length is not known.
_STREAM_WRAPPER = 'read -r go && limit=$1 && shift && exec timeout -s KILL "$limit" "$@"'
_WRITE = 'umask 077 && mkdir -p "${1%/*}" && cat > "$1.new" && chmod "$2" "$1.new" && mv -f "$1.new" "$1"'
_STOP_SECONDS = 10
# What systemd gives a user's services, such as Podman's API. Later Podmans give it to containers by themselves.
_USER_OOM_SCORE = 200

T = TypeVar("T")


class Machine:
    """A container by its name. It need not exist."""

    def __init__(self, engine: Engine, name: str) -> None:
        self.engine = engine
        self.name = name

    def inspect(self, deadline: Deadline) -> dict[str, Any] | None:
        return self.engine.find(f"inspect {self.name}", lambda api: dict(api.inspect_container(self.name)), deadline)

    def status(self, deadline: Deadline) -> str:
        """Returns the engine's word for the container's state, such as running, paused or exited, or else gone."""
        data = self.inspect(deadline)
        return str(data["State"]["Status"]) if data else "gone"

    def check_mounts(self) -> None:
        """Refuses a start or a copy of files while a mount's source is gone.

        Docker would make the source as root's folder, or say of every file that it does not exist.
        """
        if self.engine.missing_mounts.get(self.name):
            raise RefusalError(*self.engine.missing_mounts[self.name])

    def create(self, body: Mapping[str, Any], deadline: Deadline) -> None:
        self.engine.missing_mounts.pop(self.name, None)
        if podman.lowers_oom_score(self.engine.facts):
            body = {**body, "HostConfig": {**body.get("HostConfig", {}), "OomScoreAdj": _USER_OOM_SCORE}}
        self.engine.call(f"create {self.name}", lambda api: api.create_container_from_config(body, self.name), deadline)

    def start(self, deadline: Deadline) -> None:
        self.check_mounts()
        self.engine.call(f"start {self.name}", lambda api: api.start(self.name), deadline)

    def unpause(self, deadline: Deadline) -> None:
        if self.status(deadline) == "paused":
            self.engine.call(f"unpause {self.name}", lambda api: api.unpause(self.name), deadline)

    def stop(self, deadline: Deadline, grace: int = _STOP_SECONDS) -> None:
        self.unpause(deadline)
        self.engine.find(f"stop {self.name}", lambda api: api.stop(self.name, timeout=grace), deadline)

    def pause(self, deadline: Deadline) -> None:
        self.engine.call(f"pause {self.name}", lambda api: api.pause(self.name), deadline)

    def remove(self, deadline: Deadline) -> None:
        if self.engine.facts.podman:
            # Its forced removal would first wait ten seconds for a clean shutdown.
            self.stop(deadline, grace=0)
        self.engine.find(
            f"remove {self.name}", lambda api: api.remove_container(self.name, v=True, force=True), deadline
        )

    def pin(
        self, network: str, address: str, leave: Sequence[str], deadline: Deadline, ipv6: str | None = None
    ) -> None:
        """Gives a stopped container a fixed address, and has it come back with the engine."""

        for name in leave:
            try:
                self.leave(name, deadline)
            except EngineError as error:
                # Podman describes a stopped container that is on no network as being on its default one.
                if "is not connected" not in str(error):
                    raise

        def pin(api: Any) -> None:
            api.connect_container_to_network(self.name, network, ipv4_address=address, ipv6_address=ipv6)
            # Podman before 5.1 cannot update a container, and no Podman restarts one without a unit.
            if not self.engine.facts.podman:
                api.update_container(self.name, restart_policy={"Name": "unless-stopped"})

        self.engine.call(f"attach {self.name} to {network}", pin, deadline)

    def leave(self, network: str, deadline: Deadline) -> None:
        """Disconnects the container from a network."""
        self.engine.call(
            f"take {self.name} off {network}",
            lambda api: api.disconnect_container_from_network(self.name, network, force=True),
            deadline,
        )

    def enter(self, network: str, aliases: Sequence[str], deadline: Deadline) -> None:
        """Connects the container to a network."""
        self.engine.call(
            f"attach {self.name} to {network}",
            lambda api: api.connect_container_to_network(self.name, network, aliases=list(aliases)),
            deadline,
        )

    def console(self, deadline: Deadline, **options: Any) -> str:
        """Returns the container's log. `options` are those of the SDK's `logs`."""
        content = self.engine.call(f"read the log of {self.name}", lambda api: api.logs(self.name, **options), deadline)
        return str(content.decode(errors="replace"))

    def run(
        self,
        argv: Sequence[str],
        deadline: Deadline,
        stdin: bytes = b"",
        *,
        check: bool = True,
        sink: Sink | None = None,
        own_exec: bool = False,
    ) -> Completed:
        """Runs a command that is killed at the deadline, in a kept shell if there is one.

        With `check`, a status other than 0 raises CommandError. Output that is too long to keep can go to `sink`.
        `own_exec` is for a long command, for which others would otherwise wait before they open another shell.
        """
        limit = math.ceil(deadline.remaining) + 1
        if self.engine.shells.keeping and not own_exec and sink is None and len(stdin) <= LONGEST_INPUT:
            status, output, errors = self._call(
                argv[0], lambda api: self.engine.shells.run(api, self.name, argv, stdin, deadline), deadline
            )
            done = Completed(status, output, errors.decode(errors="replace"))
        else:
            wrapped = ["sh", "-c", _WRAPPER, "sh", str(len(stdin)), str(limit), *argv]
            done = self.execute(wrapped, deadline, b"\n" + stdin, label=argv[0], sink=sink)
        if check and done.status:
            said = last_lines(done.stderr or done.text)
            raise CommandError(
                f"{argv[0]} ended with status {done.status} on {self.name}{':' if said else '.'}\n{said}"
            )
        return done

    def shell(self, script: str, deadline: Deadline, *arguments: str, stdin: bytes = b"") -> Completed:
        """Runs a fixed shell script. Anything variable goes in as an argument."""
        return self.run(["sh", "-ec", script, "sh", *arguments], deadline, stdin)

    def feed(self, argv: Sequence[str], deadline: Deadline, blocks: Iterable[bytes]) -> Completed:
        """Runs a command on input that is too large to hold.

        Not every transport can half-close, so the command must know where its input ends, as a reader of tar does.
        """
        wrapped = ["sh", "-c", _STREAM_WRAPPER, "sh", str(math.ceil(deadline.remaining) + 1), *argv]
        return self.execute(wrapped, deadline, b"\n", label=argv[0], blocks=blocks)

    def execute(
        self,
        argv: Sequence[str],
        deadline: Deadline,
        stdin: bytes = b"",
        *,
        label: str = "",
        sink: Sink | None = None,
        blocks: Iterable[bytes] | None = None,
    ) -> Completed:
        """Runs a program in an exec of its own, which also works in an image without a shell.

        `blocks` are sent after `stdin`. `label` is the program's name in messages.
        """
        program, output, errors = label or argv[0], bytearray(), bytearray()

        def communicate(api: Any) -> str:
            with closing(Exec(api, self.name, argv, stdin=bool(stdin))) as process:
                if stdin:
                    process.send(stdin)
                if blocks is None:
                    process.receive_all(sink or output.extend, errors.extend)
                else:
                    process.stream(blocks, sink or output.extend, errors.extend)
                return process.id

        def status() -> int:
            state = self.engine.call(what, lambda api: api.exec_inspect(exec_id), deadline)
            if state["Running"] or state["ExitCode"] is None:
                raise NotYetError("its output has ended, but it has not")
            return int(state["ExitCode"])

        what, exec_id = f"run {program} on {self.name}", self._call(program, communicate, deadline)
        code = deadline.poll(status, f"the engine to {what}", 0.02)
        return Completed(code, bytes(output), errors.decode(errors="replace"))

    def _call(self, program: str, function: Callable[[Any], T], deadline: Deadline) -> T:
        """Calls the engine to run a program. A timeout is blamed on the program, and not on the engine."""
        try:
            return self.engine.call(f"run {program} on {self.name}", function, deadline)
        except DeadlineError as error:
            raise DeadlineError(f"Timed out waiting for {program} on {self.name}.") from error

    def read(self, path: str, deadline: Deadline) -> bytes | None:
        """Returns a file's content, or None if there is no such file. Works on a stopped container too."""

        def read(api: Any) -> bytes:
            chunks, _stat = api.get_archive(self.name, path)
            with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as archive:
                file = archive.extractfile(archive.getmembers()[0])
                return file.read() if file else b""

        self.check_mounts()
        return self.engine.find(f"read {path} from {self.name}", read, deadline)

    def has(self, path: str, deadline: Deadline) -> bool:
        """Returns whether a path exists. Works on a stopped container too."""
        return bool(self._head(path, deadline).ok)

    def stat(self, path: str, deadline: Deadline) -> dict[str, Any]:
        """Returns the engine's description of a path, which is empty if there is no such path."""
        from docker.utils import decode_json_header

        described = self._head(path, deadline).headers.get("X-Docker-Container-Path-Stat")
        return dict(decode_json_header(described)) if described else {}

    def _head(self, path: str, deadline: Deadline) -> Any:
        def head(api: Any) -> Any:
            reply = api.head(f"{api.base_url}/v{api.api_version}/containers/{self.name}/archive", params={"path": path})
            if reply.status_code != HTTPStatus.NOT_FOUND:
                reply.raise_for_status()
            return reply

        self.check_mounts()
        return self.engine.call(f"look for {path} on {self.name}", head, deadline)

    def put(self, folder: str, files: Mapping[str, bytes], deadline: Deadline, mode: int = 0o600) -> None:
        """Places files below a folder that exists. Works on a stopped container too, but not below a tmpfs."""
        self.check_mounts()
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            for name, content in files.items():
                entry = tarfile.TarInfo(str(PurePosixPath(name)))
                entry.size, entry.mode, entry.mtime = len(content), mode, int(time.time())
                archive.addfile(entry, io.BytesIO(content))
        self.engine.call(
            f"copy files to {self.name}", lambda api: api.put_archive(self.name, folder, buffer.getvalue()), deadline
        )

    def make_folder(self, path: str, deadline: Deadline) -> None:
        """Makes a folder and its parents. Works on a stopped container too."""
        self._make(path, tarfile.DIRTYPE, "", deadline)

    def make_link(self, path: str, target: str, deadline: Deadline) -> None:
        """Makes a symbolic link. Works on a stopped container too."""
        self._make(path, tarfile.SYMTYPE, target, deadline)

    def _make(self, path: str, kind: bytes, target: str, deadline: Deadline) -> None:
        entry = tarfile.TarInfo(path.lstrip("/"))
        entry.type, entry.linkname, entry.mode, entry.mtime = kind, target, 0o755, int(time.time())
        packed = entry.tobuf() + bytes(2 * tarfile.BLOCKSIZE)
        self.engine.call(f"make {path} on {self.name}", lambda api: api.put_archive(self.name, "/", packed), deadline)

    def write(self, path: str, content: bytes, deadline: Deadline, mode: str = "600") -> None:
        """Replaces a file of a running machine in one step."""
        self.shell(_WRITE, deadline, path, mode, stdin=content)
