# shellcheck shell=bash
# Messages, hashes and polling.

say() { echo "lab: $*" >&2; }

# die STATUS MESSAGE
die() {
    say "$2"
    exit "$1"
}

digest() { sha256sum | cut -c1-12; }

# poll SECONDS CMD...: repeat CMD until it succeeds; fail at the deadline.
poll() {
    local deadline=$((SECONDS + $1))
    shift
    until "$@"; do
        ((SECONDS < deadline)) || return 1
        sleep 0.1
    done
}

# wait_all PID...: wait for every job, and fail if any did.
wait_all() {
    local pid status=0
    for pid; do
        wait "$pid" || status=$?
    done
    return "$status"
}
