"""Install conda-forge packages, without their dependencies: conda.py PREFIX NAME==VERSION..."""

from __future__ import annotations

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(prefix: Path, specs: list[str]) -> None:
    # Inside the prefix, so that parallel builds share nothing and nothing is left in the home folder.
    cache = prefix / ".cache"
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        platforms=["linux-64", "noarch"],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    names = {spec.partition("==")[0] for spec in specs}
    wanted = [record for record in records if record.name.normalized in names]
    await rattler.install(wanted, prefix, cache_dir=cache / "packages", show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]), sys.argv[2:]))
    # A thread of rattler's may still call into Python, which aborts the process if the interpreter is shutting down.
    os._exit(0)
