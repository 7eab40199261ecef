"""The logs that a diagnosis collects on a k3s host, and the secrets to hide in them."""

from __future__ import annotations

from collections.abc import Iterator

from ....._core.deadline import attempt
from ....._diagnostics.evidence import JOURNAL, LogSources, tail_script
from ....._diagnostics.redaction import secrets_in_data, secrets_in_env
from ....._k3s import paths
from ....system.host import Host
from . import installed


def log_sources_on(host: Host) -> LogSources:
    launch = attempt(lambda: installed.find(host))
    data = launch.layout.paths if launch else paths.DataFolder()
    return LogSources(
        logs={
            "k3s.log": f"{JOURNAL} --boot --unit k3s --unit 'k3s*'",
            "containerd.log": tail_script(data.containerd_log),
        },
        data_folder=data.root,
        token_files=(f"{data.root}/server/*token", data.passwords, paths.NODE_PASSWORD),
        settings_files=(paths.REGISTRIES,),
        secrets=list(_secrets(launch)) if launch else (),
    )


def _secrets(launch: installed.LaunchConfig) -> Iterator[str]:
    yield from secrets_in_data([launch.configs, dict(launch.flags), launch.env])
    yield from secrets_in_env({name: value for name, value in launch.env.items() if not name.startswith("K3S_")})
