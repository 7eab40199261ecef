#!/usr/bin/env bash
# Show the real /proc/cgroups again, now that systemd has read the edited one.
set -euo pipefail

if mountpoint -q /proc/cgroups; then
    umount /proc/cgroups
fi
