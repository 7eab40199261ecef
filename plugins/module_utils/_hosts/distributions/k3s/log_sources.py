"""Where a diagnosis looks on a k3s host."""

from __future__ import annotations

from collections.abc import Iterator

from ...._core.deadline import attempt
from ...._diagnostics.evidence import JOURNAL, LogSources, end_of
from ...._diagnostics.redaction import secrets_in_data, secrets_in_env
from ...system.host import Host
from . import files, installed


def log_sources_on(host: Host) -> LogSources:
    setup = attempt(lambda: installed.find(host))
    data = setup.layout.data if setup else files.DATA
    return LogSources(
        logs={
            "k3s.log": f"{JOURNAL} --boot --unit k3s --unit 'k3s*'",
            "containerd.log": end_of(f"{data}/agent/containerd/containerd.log"),
        },
        data_folder=data,
        token_files=(f"{data}/server/*token", f"{data}/server/cred/passwd", files.PASSWORD),
        settings_files=(files.REGISTRIES,),
        secrets=list(_secrets(setup)) if setup else (),
    )


def _secrets(setup: installed.Setup) -> Iterator[str]:
    yield from secrets_in_data([setup.configs, dict(setup.flags), setup.env])
    yield from secrets_in_env({name: value for name, value in setup.env.items() if not name.startswith("K3S_")})
