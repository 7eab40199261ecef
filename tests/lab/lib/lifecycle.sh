# shellcheck shell=bash
# Bringing one lab up and down.

# locked CMD...: one change to a lab at a time.
locked() (
    mkdir -p "${DATA%/*}"
    exec 9>"$DATA.lock"
    flock --wait 900 9 || die 1 "another command has held $DATA.lock for 15 minutes"
    "$@"
)

lab_is_whole() { [[ -e $DATA/ready ]] && mountpoint -q "$RUN/net" && is_running resolver && is_running engine; }

# lab_up IMAGE...
lab_up() {
    if ! lab_is_whole; then
        say "starting $ENGINE"
        lab_down
        mkdir -m 700 "$RUN" "$DATA"
        # Copied, so that the lab outlives the checkout that started it.
        cp -r "$LAB/engine" "$DATA/scripts"
        ln -s "$(entry "$ENGINE_TREE")" "$DATA/tree"
        note_hierarchies
        network_start
        engine_start
        touch "$DATA/ready"
    fi
    load_images "$@"
}

lab_down() {
    rm -f "$DATA/ready"
    engine_kill
    end_cgroups "$NAME"
    if mountpoint -q "$RUN/net"; then
        umount --lazy "$RUN/net"
    fi
    [[ ! -e $DATA/mount-points ]] || xargs rmdir <"$DATA/mount-points" 2>/dev/null || true
    rm -rf --one-file-system "$RUN" "$DATA"
}

# A network namespace with no uplink, and the resolver that stands for the world outside.
network_start() {
    local busybox
    busybox=$(entry tools)/root/usr/bin/busybox
    touch "$RUN/net"
    unshare --net="$RUN/net" "$busybox" ip link set lo up
    nsenter --net="$RUN/net" "$busybox" ip address add "$RESOLVER/32" dev lo
    # Podman's bridge masquerades pod traffic, and passes the replies only if their source has a route, as on any host.
    [[ $ENGINE != podman ]] || nsenter --net="$RUN/net" "$busybox" ip route add default dev lo
    spawn resolver env RESOLVER="$RESOLVER" "$(entry helpers)/libexec/coredns" -conf "$DATA/scripts/Corefile"
    poll 30 nsenter --net="$RUN/net" "$busybox" nslookup -type=a outside.example.test "$RESOLVER" &>/dev/null ||
        die 1 "the resolver did not start: see $DATA/resolver.log"
}
