"""What k3s writes to its log when it gives up."""

from __future__ import annotations

FATAL_LINE = r"level=fatal|^Error: |^F[0-9]{4} |panic|Incorrect Usage|password rejected|Shutdown request received: "
