#!/usr/bin/env bash
# An OCI hook that shows a container the node's DMI identity. Present, but the lab's containerd has no hooks.
set -euo pipefail

root=$(jq -r .bundle)/rootfs
for name in product_name product_uuid; do
    [[ ! -f /sys/class/dmi/id/$name ]] || mount --bind -o ro "/kind/$name" "$root/sys/class/dmi/id/$name"
done
