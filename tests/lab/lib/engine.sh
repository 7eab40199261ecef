# shellcheck shell=bash
# Starting, stopping and filling the container engine.

client() { timeout "${DEADLINE:-120}" "$(entry tools)/bin/docker" "$@"; }

engine_answers() { DEADLINE=5 client version &>/dev/null; }

engine_settled() { engine_answers || { [[ -s $RUN/engine.pid ]] && is_stopped engine; }; }

engine_start() {
    rm -f "$RUN/engine.sock"
    spawn engine unshare --mount --propagation slave "$DATA/scripts/start" \
        "$ENGINE" "$(readlink "$DATA/tree")" "$RUN" "$DATA" "$RESOLVER"
    if ! poll 120 engine_settled || is_stopped engine; then
        tail -n 15 "$DATA/engine.log" >&2
        die 1 "$ENGINE did not start: see $DATA/engine.log"
    fi
}

# Its mounts go with its last process.
engine_kill() {
    end_cgroups "$NAME/engine"
    local container cgroups=("$NAME/containers")
    # Podman has no setting for the parent cgroup, and a Podman of the machine's may share its default.
    for container in "$DATA"/storage/overlay-containers/*/; do
        cgroups+=("libpod_parent/libpod-$(basename "$container")")
    done
    end_cgroups "${cgroups[@]}"
    [[ $ENGINE != podman ]] || rmdir "${HIERARCHIES[@]/%//libpod_parent}" 2>/dev/null || true
}

engine_restart() {
    [[ -e $DATA/ready && -e $RUN/net ]] || die 1 "the $ENGINE lab is not running"
    local running=() resume=()
    if [[ $ENGINE == podman ]] && is_running engine; then
        # Podman has no daemon to do this; it leaves it to a systemd unit.
        mapfile -t running < <(client ps --quiet)
        if ((${#running[@]})); then
            mapfile -t resume < <(client inspect --format '{{.HostConfig.RestartPolicy.Name}} {{.Id}}' "${running[@]}" |
                sed -En 's/^(always|unless-stopped) //p')
            client stop "${running[@]}" >/dev/null
        fi
    fi
    if is_running engine; then
        kill -TERM "$(<"$RUN/engine.pid")"
        poll 90 is_stopped engine || say "$ENGINE ignored SIGTERM for 90 s; killing it"
    fi
    engine_kill
    engine_start
    ((${#resume[@]} == 0)) || client start "${resume[@]}" >/dev/null
}

# load_images ENTRY...: load those that the engine lacks, or holds in another build.
load_images() {
    local image folder held
    held=$(client images --no-trunc --format '{{.Repository}}:{{.Tag}} {{.ID}}')
    for image; do
        folder=$(entry "$image")
        [[ $held != *"$(<"$folder/identity")"* ]] || continue
        tar -C "$folder" -c . | DEADLINE=600 client load --quiet >/dev/null
        [[ $image != balancer-image ]] || client tag "$BALANCER_IMAGE" "$KIND_BALANCER_IMAGE"
    done
}
