# shellcheck shell=bash
# Images of test hosts. Needs image.sh and the entries host-base, host-runtime and host-files.

# write_host_image FOLDER NAME [ROOT...]: a test host, with one more layer for each ROOT.
write_host_image() {
    # A container runtime cannot keep its snapshots on the engine's overlay, so data goes in volumes.
    write_image "$1" "$2" '"Entrypoint": ["/usr/libexec/lab/boot"], "StopSignal": "SIGRTMIN+4",
        "Env": ["'"$IMAGE_PATH"'", "container=docker"], "Volumes": {"/opt": {}, "/srv": {}, "/var": {}}' \
        "$(entry host-base)/root" "$(entry host-runtime)/root" "$(entry host-files)/root" "${@:3}"
}
