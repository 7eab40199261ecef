"""Reading the certificates of a container, which may be stopped."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from ..._core.deadline import Deadline
from ..._model.certificates import Certificate, parse_certificate
from ..engine.files import read_all
from ..engine.machine import Machine


def read_certificates(
    machine: Machine,
    paths: Sequence[str],
    names: Mapping[str, str],
    deadline: Deadline,
    *,
    authorities: Collection[str],
    rotating: Collection[str] = (),
) -> list[Certificate]:
    """Returns the certificates that exist below `paths`. `names` maps each one's name to its key in `read_all`."""
    files = read_all(machine, paths, deadline)
    found = (
        parse_certificate(
            name,
            files[file].content.decode(errors="replace"),
            is_ca=name in authorities,
            rotates=name in rotating,
            written=files[file].written,
        )
        for name, file in names.items()
        if file in files
    )
    return [certificate for certificate in found if certificate]
