# shellcheck shell=bash
# Making images without an engine, in the layout of `docker save`.

LIBRARIES=usr/lib/x86_64-linux-gnu
IMAGE_PATH=PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

# new_root ROOT: the least that a container needs.
new_root() {
    mkdir -p "$1"/{etc,run,var,usr/{bin,sbin,local/bin}}
    mkdir -m 1777 "$1/tmp"
    ln -s usr/bin usr/sbin "$1/"
    ln -s ../run "$1/var/run"
    printf '%s\n' root:x:0:0::/root:/bin/sh nobody:x:65534:65534::/:/bin/false >"$1/etc/passwd"
    printf '%s\n' root:x:0: nogroup:x:65534: >"$1/etc/group"
}

# add_loader ROOT TREE: conda-forge's programs need it, though they link to no library.
add_loader() {
    install -Dt "$1/$LIBRARIES" "$2/$LIBRARIES/ld-linux-x86-64.so.2"
    ln -sfn usr/lib "$1/lib"
    ln -sfn "$LIBRARIES" "$1/lib64"
}

# add_programs ROOT TREE PATH...: copy files from a Debian tree, with the libraries they link to.
add_programs() {
    local root=$1 tree=$2 path
    shift 2
    add_loader "$root" "$tree"
    for path; do
        install -D "$tree/$path" "$root/$path"
        "$tree/$LIBRARIES/ld-linux-x86-64.so.2" --inhibit-cache --library-path "$tree/$LIBRARIES" --list "$tree/$path"
    done | sed -En 's/^\s*(lib\S+) => .*/\1/p' | sort -u | while read -r path; do
        install -t "$root/$LIBRARIES" "$tree/$LIBRARIES/$path"
    done
}

# add_busybox ROOT TREE: with every applet that no real program has taken the place of.
add_busybox() {
    local applet
    install -t "$1/usr/bin" "$2/usr/bin/busybox"
    for applet in $("$2/usr/bin/busybox" --list); do
        [[ -e $1/usr/bin/$applet || -e $1/usr/sbin/$applet ]] || ln -s busybox "$1/usr/bin/$applet"
    done
}

# write_image FOLDER NAME SETTINGS ROOT...: one layer for each ROOT. SETTINGS are members of a JSON object.
write_image() {
    local folder=$1 name=$2 settings=$3 root sum layers='' sums=''
    shift 3
    mkdir -p "$folder"
    for root; do
        sum=$(tar -C "$root" --numeric-owner --sort=name -c . | tee "$folder/layer" | sha256 -)
        mv "$folder/layer" "$folder/$sum.tar"
        layers+=,\"$sum.tar\" sums+=,\"sha256:$sum\"
    done
    [[ $settings == *'"Env"'* ]] || settings+=", \"Env\": [\"$IMAGE_PATH\"]"
    printf '{"architecture": "amd64", "os": "linux", "created": "%s", "config": {%s}, %s}\n' "$(date -u +%FT%TZ)" \
        "$settings" "\"rootfs\": {\"type\": \"layers\", \"diff_ids\": [${sums#,}]}" >"$folder/config"
    sum=$(sha256 "$folder/config")
    mv "$folder/config" "$folder/$sum.json"
    printf '[{"Config": "%s", "RepoTags": ["%s"], "Layers": [%s]}]\n' "$sum.json" "$name" "${layers#,}" \
        >"$folder/manifest.json"
    # As `docker images` lists it, to tell whether an engine holds this build.
    echo "$name sha256:$sum" >"$folder/identity"
}

# OpenSSL uses the processor's SHA instructions; Debian 12's sha256sum does not.
sha256() { openssl dgst -sha256 -r "${1/#-//dev/stdin}" | cut -d' ' -f1; }
