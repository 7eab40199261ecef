# shellcheck shell=bash
# The lab's processes. Each lives in one of the lab's cgroups, which a stale or reused pid cannot fake.

if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
    HIERARCHIES=(/sys/fs/cgroup)
    TRACKER=/sys/fs/cgroup
else
    HIERARCHIES=(/sys/fs/cgroup/*)
    TRACKER=/sys/fs/cgroup/pids
fi

# spawn DAEMON CMD...: start CMD in the lab's network, with nothing of the caller's.
spawn() (
    local daemon=$1 descriptor
    shift
    mkdir -p "$TRACKER/$NAME/$daemon"
    echo "$BASHPID" >"$TRACKER/$NAME/$daemon/cgroup.procs"
    exec </dev/null >>"$DATA/$daemon.log" 2>&1
    # An inherited lock or pipe would be held for as long as the lab runs.
    for descriptor in "/proc/$BASHPID/fd/"*; do
        descriptor=${descriptor##*/}
        ((descriptor <= 2)) || exec {descriptor}>&-
    done
    cd / || exit
    umask 022
    rm -f "$RUN/$daemon.pid"
    # shellcheck disable=SC2016
    exec setsid --fork env --default-signal -i PATH=/usr/sbin:/usr/bin HOME="$DATA" \
        nsenter --net="$RUN/net" sh -c 'echo $$ >"$0" && exec "$@"' "$RUN/$daemon.pid" "$@"
)

is_running() { [[ -e $RUN/$1.pid ]] && grep -qsxFf "$RUN/$1.pid" "$TRACKER/$NAME/$1/cgroup.procs"; }

is_stopped() { ! is_running "$1"; }

# end_cgroups PATH...: kill all in these cgroups and remove them, in every hierarchy.
end_cgroups() { poll 60 try_end_cgroups "$@" || die 1 "processes will not end in the cgroups $*"; }

try_end_cgroups() {
    local path hierarchy folders=()
    for path; do
        for hierarchy in "${HIERARCHIES[@]}"; do
            [[ ! -d $hierarchy/$path ]] || folders+=("$hierarchy/$path")
        done
    done
    ((${#folders[@]})) || return 0
    {
        find "${folders[@]}" -name cgroup.procs -exec cat {} + | sort -u | while read -r pid; do
            # 0 stands for a process in another pid namespace; to `kill` it means our own group.
            ((pid == 0)) || kill -KILL "$pid"
        done
        # On cgroup v1 a paused container does not die until it is thawed.
        find "${folders[@]}" -name freezer.state | while read -r state; do echo THAWED >"$state"; done
        find "${folders[@]}" -depth -type d -delete
    } 2>/dev/null
    return 1
}
