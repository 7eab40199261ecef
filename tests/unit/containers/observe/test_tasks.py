"""Which containers use a volume, from the mount tables of a node and of its containers."""

from __future__ import annotations

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.observe.tasks import parse_volume_use

ON_DISK = "/docker/volumes/node/_data"
NODE = f"== node -\n1 0 0:50 / / rw - overlay overlay rw\n2 1 8:1 {ON_DISK} /var rw - ext4 /dev/sda1 rw\n"


@pytest.mark.parametrize(
    ("status", "mount", "expected"),
    [
        ("RUNNING", rf"8:1 {ON_DISK}/my\040db /data rw", (True, True, True)),
        ("RUNNING", rf"8:1 {ON_DISK}/my\040db/sub/path /data rw,relatime", (True, True, True)),
        ("PAUSED", rf"8:1 {ON_DISK}/my\040db /data rw", (True, True, False)),
        ("RUNNING", rf"8:1 {ON_DISK}/my\040db /data ro", (True, False, False)),
        ("RUNNING", rf"8:1 {ON_DISK}/my\040db2 /data rw", (False, False, False)),
        ("RUNNING", rf"8:2 {ON_DISK}/my\040db /data rw", (False, False, False)),
        ("RUNNING", f"8:1 {ON_DISK} /host/var rw", (False, False, False)),
    ],
)
def test_a_container_uses_a_volume_if_it_has_mounted_any_part_of_it(status, mount, expected):
    # The first path is a link to /var/my db, and the second does not exist.
    use = parse_volume_use(f"/var/my db\n\n{NODE}== id {status}\n3 2 {mount} - ext4 sda rw\n", ["/db", "/gone"])
    assert use.existing == {"/db"}
    assert ("id" in use.users, "id" in use.writers, "id" in use.running_writers) == expected
