# shellcheck shell=bash
# On cgroup v1, systemd in a node with no cgroup namespace mounts the controllers that the machine left unused.
# The kernel keeps such a hierarchy for as long as it holds a cgroup, and nodes started later trip over it.
# It also turns on nsdelegate for the machine's unused v2 hierarchy. `down` undoes both.

KNOWN_HIERARCHIES=$EVENKEEL_CACHE/lab/hierarchies-$(</proc/sys/kernel/random/boot_id)
UNIFIED=/sys/fs/cgroup/unified

list_hierarchies() { cut -d: -f2 /proc/self/cgroup; }

delegates() { findmnt --mountpoint "$UNIFIED" --options nsdelegate >/dev/null; }

note_hierarchies() {
    [[ ! -e $KNOWN_HIERARCHIES ]] || return 0
    list_hierarchies >"$KNOWN_HIERARCHIES"
    ! delegates || echo nsdelegate >>"$KNOWN_HIERARCHIES"
}

# Give back those that appeared while the lab ran and that the machine has not mounted.
release_hierarchies() {
    [[ -e $KNOWN_HIERARCHIES ]] || return 0
    local controllers status=0 options
    if delegates && ! grep -qx nsdelegate "$KNOWN_HIERARCHIES"; then
        options=$(findmnt --noheadings --output OPTIONS --mountpoint "$UNIFIED")
        mount --options-mode ignore -o "remount,${options/,nsdelegate/}" "$UNIFIED"
    fi
    for controllers in $(list_hierarchies | grep -vxFf "$KNOWN_HIERARCHIES"); do
        ! grep -qE " cgroup \S*,${controllers}[, ]" /proc/self/mounts || continue
        poll 10 try_release "$controllers" || status=1
    done
    if ((status)); then
        say 'a cgroup v1 hierarchy that a node mounted is still in use'
    else
        rm -f "$KNOWN_HIERARCHIES"
    fi
}

# Removing a cgroup fails while a process is in it. The last unmount of an empty hierarchy ends it.
try_release() {
    grep -qF ":$1:" /proc/self/cgroup || return 0
    # shellcheck disable=SC2016
    unshare --mount sh -c 'mount -t cgroup -o "$0" cgroup /sys/fs/cgroup &&
        find /sys/fs/cgroup -mindepth 1 -depth -type d -delete' "$1" 2>/dev/null
    return 1
}
