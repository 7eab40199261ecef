"""Install pip into one of ansible-test's virtualenvs from the package index, in place of its downloaded script."""

from __future__ import annotations

import subprocess
import sys

packages = [argument for argument in sys.argv[1:] if not argument.startswith("-")]
subprocess.run(["pip", "--python", sys.executable, "install", "--quiet", *packages], check=True)
