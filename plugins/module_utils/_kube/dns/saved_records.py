"""A second copy of the host records, from which they come back if the ConfigMap that held them is deleted.

The copy names that ConfigMap's UID, and counts only once no ConfigMap has that UID. So a record that was taken out of
a ConfigMap that still exists, by the module or by hand, stays removed.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Optional

from ..api import Object

NAME = "evenkeel-host-records"
GetMap = Callable[[str], Optional[Object]]


def as_data(held: Iterable[tuple[Object, Mapping[str, tuple[str, ...]]]]) -> dict[str, str]:
    """Returns the copy's data for these ConfigMaps, each with the records in it. It has one key for each."""
    return {
        holder["metadata"]["name"]: json.dumps({"uid": holder["metadata"].get("uid"), "records": records})
        for holder, records in held
        if records
    }


def lost_records(copy: Object | None, config_map: GetMap) -> dict[str, tuple[str, ...]]:
    """Returns the records whose ConfigMap has been deleted, also if another has taken its name."""
    lost = {}
    for name, text in ((copy or {}).get("data") or {}).items():
        try:
            saved = json.loads(text)
            uid, records = saved["uid"], {host: tuple(addresses) for host, addresses in saved["records"].items()}
        except (ValueError, KeyError, TypeError, AttributeError):
            # Somebody has edited the copy. The next change of a record writes it again.
            continue
        holder = config_map(name)
        if holder is None or holder["metadata"].get("uid") != uid:
            lost.update(records)
    return lost
