"""Copying local volumes out of nodes while their writers are paused, and putting such copies back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from ..._archives.spool import Spool, Stream
from ..._core.commands import CommandError, last_lines
from ..._core.deadline import Deadline, NotYetError, in_parallel
from ..._core.streams import Sink
from ..._model.snapshot_contents import VolumeCopy
from ..distributions import aside
from ..distributions.base import Cluster
from ..engine import files
from ..engine.machine import Machine
from ..observe import tasks
from ..observe.local_data import in_container
from .pausing import paused

_KILL = 'for id; do ctr -n k8s.io tasks kill -a -s KILL "$id" 2>/dev/null || true; done'
# The tar of k3s's image is BusyBox's, which has none of these options.
_TAR = """
path=$1
case $(tar --version 2>&1) in
  *GNU*) set -- --format=posix --sparse --xattrs --xattrs-include='*' ;;
  *) set -- ;;
esac
"""
# As in the engine's copies, the entries begin with the path's last part.
_PACK = f"""{_TAR}
if [ -d "$path" ]; then last=./${{path##*/}}/.; else last=./${{path##*/}}; set -- "$@" -h; fi
exec tar -cf - --numeric-owner "$@" -C "${{path%/*}}/" "$last"
"""
_UNPACK = f"""size=$2{_TAR}
mkdir -p "${{path%/*}}/"
head -c "$size" | tar -xpf - --numeric-owner "$@" -C "${{path%/*}}/"
sync -f "$path" 2>/dev/null || sync
"""
_SKIP_EMPTY = """
for path; do shift; [ ! -e "$path" ] || [ -z "$(ls -A "$path" | head -n 1)" ] || set -- "$@" "$path"; done
[ $# != 0 ] || exit 0
"""
# A folder itself stays, since the kubelet may have mounted it.
_SET_ASIDE = """
for path; do
  if [ -d "$path" ]; then
    mkdir -p "$aside$path"
    find "$path/" -mindepth 1 -maxdepth 1 -exec sh -c 'exec mv "$@" "$0"' "$aside$path" {} +
  else
    mkdir -p "$aside${path%/*}"
    mv "$path" "$aside$path"
  fi
done
"""


class VolumeSaver:
    """Copies these paths from each node. The nodes that are not `running` are read through the engine."""

    def __init__(self, cluster: Cluster, paths: Mapping[str, Sequence[str]], running: Sequence[str]) -> None:
        self._cluster = cluster
        self._paths = paths
        self._running = [name for name in running if paths.get(name)]
        self._use: dict[str, tasks.VolumeUse] = {}

    @contextmanager
    def writers_paused(self) -> Iterator[None]:
        """Pauses the containers that can write to the paths. Raises NotYetError if any has run during the block."""
        writers = {name: sorted(use.writers) for name, use in self._read_use().items() if use.writers}
        with paused(self._cluster, writers):
            self._use = self._read_use()
            self._check_paused(self._use)
            yield
            self._check_paused(self._read_use())

    def copy(self, spool: Spool) -> tuple[list[VolumeCopy], dict[str, Stream]]:
        """Returns what each node has at the paths, and the tar files that the copies name."""
        copies, deadline = [], self._cluster.deadline
        streams: dict[str, Stream] = {}
        for name, paths in self._paths.items():
            machine, use = self._cluster.machine(name), self._use.get(name)
            existing = [path for path in paths if (path in use.existing if use else machine.has(path, deadline))]
            with_files = in_container(machine, existing, deadline) or ()
            for path in paths:
                file = f"volumes/{len(streams)}.tar" if path in existing else ""
                if file:
                    streams[file] = spool.add(partial(_pack if use else files.send_tar, machine, path, deadline))
                copies.append(VolumeCopy(name, path, file, path in with_files))
        return copies, streams

    def _read_use(self) -> dict[str, tasks.VolumeUse]:
        def read(name: str) -> tasks.VolumeUse:
            return tasks.volume_use(self._cluster.machine(name), self._paths[name], self._cluster.deadline)

        return dict(zip(self._running, in_parallel(read, self._running)))

    def _check_paused(self, now: Mapping[str, tasks.VolumeUse]) -> None:
        for name, use in now.items():
            if use.running_writers or use.writers != self._use[name].writers:
                raise NotYetError(f"a container on {name} started to use a volume while that was being copied")


def _pack(machine: Machine, path: str, deadline: Deadline, sink: Sink) -> None:
    done = machine.run(["sh", "-ec", _PACK, "sh", path], deadline, check=False, sink=sink)
    if done.status:
        changed = any(words in done.stderr for words in ("changed as we read", "removed before we read"))
        said = f"{path} on {machine.name} cannot be copied: {last_lines(done.stderr, 1)}"
        raise NotYetError(said) if changed else CommandError(said)


def kill_users(machine: Machine, paths: Sequence[str], deadline: Deadline) -> None:
    """Kills the containers that have mounted these paths, and waits until they have ended."""

    def kill() -> None:
        if users := tasks.volume_use(machine, paths, deadline).users:
            machine.shell(_KILL, deadline, *sorted(users))
            raise NotYetError(f"{len(users)} still run")

    deadline.poll(kill, f"the containers that use volumes on {machine.name} to end", 0.05)


def set_aside(cluster: Cluster, name: str, paths: Sequence[str]) -> None:
    """Moves all that a node has at these paths to the folder of replaced data."""
    folder = aside.for_restore(cluster.record, cluster.distribution.maintenance.aside_folder, "volumes")
    cluster.machine(name).shell(_SKIP_EMPTY + folder + _SET_ASIDE, cluster.deadline, *paths)


def unpack(machine: Machine, path: str, size: int, blocks: Iterable[bytes], deadline: Deadline) -> None:
    """Writes a copy to its path on a node."""
    done = machine.feed(["sh", "-ec", _UNPACK, "sh", path, str(size)], deadline, blocks)
    if done.status:
        raise CommandError(f"{path} cannot be written on {machine.name}:\n{last_lines(done.stderr)}")
