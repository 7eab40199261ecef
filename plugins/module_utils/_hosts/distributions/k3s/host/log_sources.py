"""Where a diagnosis looks on a k3s host."""

from __future__ import annotations

from collections.abc import Iterator

from ....._core.deadline import attempt
from ....._diagnostics.evidence import JOURNAL, LogSources, tail_script
from ....._diagnostics.redaction import secrets_in_data, secrets_in_env
from ....._k3s import paths
from ....system.host import Host
from . import installed


def log_sources_on(host: Host) -> LogSources:
    setup = attempt(lambda: installed.find(host))
    data = setup.layout.paths if setup else paths.DataFolder()
    return LogSources(
        logs={
            "k3s.log": f"{JOURNAL} --boot --unit k3s --unit 'k3s*'",
            "containerd.log": tail_script(data.containerd_log),
        },
        data_folder=data.root,
        token_files=(f"{data.root}/server/*token", data.passwords, paths.NODE_PASSWORD),
        settings_files=(paths.REGISTRIES,),
        secrets=list(_secrets(setup)) if setup else (),
    )


def _secrets(setup: installed.Setup) -> Iterator[str]:
    yield from secrets_in_data([setup.configs, dict(setup.flags), setup.env])
    yield from secrets_in_env({name: value for name, value in setup.env.items() if not name.startswith("K3S_")})
