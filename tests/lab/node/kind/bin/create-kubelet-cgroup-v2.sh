#!/usr/bin/env bash
# Make the kubelet's cgroups on cgroup v2, with every controller delegated to them.
set -euo pipefail
cd /sys/fs/cgroup

# As in the official image, an exec that came before systemd left the root cgroup is fatal here.
if grep -qvx 0 cgroup.procs; then
    echo 'ERROR: this script needs /sys/fs/cgroup/cgroup.procs to be empty' >&2
    exit 1
fi
for cgroup in . kubelet kubelet.slice; do
    mkdir -p "$cgroup"
    read -ra controllers <"$cgroup/cgroup.controllers"
    echo "${controllers[@]/#/+}" >"$cgroup/cgroup.subtree_control"
done
