# shellcheck shell=bash
# The images that a node holds from the start. The caller sets TOOLS, BASE, HELPERS, PROGRAMS and WORK.

# pod_image NAME: write the image to a folder under $WORK/images.
pod_image() {
    local name=$1 program=${1##*/} settings alias
    program=${program%:*}
    local root=$WORK/roots/$program
    new_root "$root"
    settings="\"Cmd\": [\"$program\"]"
    case $program in
        kube-*)
            add_loader "$root" "$TOOLS"
            install -t "$root/usr/local/bin" "$PROGRAMS/$program"
            ;;&
        kube-proxy)
            # The extensions are loaded at run time, and bring libraries of their own.
            add_programs "$root" "$BASE" usr/sbin/{xtables-nft-multi,nft,conntrack} "$LIBRARIES/libm.so.6"
            cp -a "$BASE/$LIBRARIES/xtables" "$root/$LIBRARIES/"
            for alias in ip{,6}tables{,-save,-restore}; do
                ln -s xtables-nft-multi "$root/usr/sbin/$alias"
            done
            ;;
        kube-*) ;;
        etcd)
            add_programs "$root" "$TOOLS" usr/bin/etcd{,ctl,utl}
            mv "$root"/usr/bin/etcd* "$root/usr/local/bin/"
            ;;
        coredns)
            add_loader "$root" "$TOOLS"
            install -t "$root" "$HELPERS/libexec/coredns"
            settings='"Entrypoint": ["/coredns"]'
            ;;
        pause)
            install "$TOOLS/usr/bin/catatonit" "$root/pause"
            settings='"Entrypoint": ["/pause", "-P"], "User": "65535:65535"'
            ;;
        kindnetd)
            add_programs "$root" "$BASE" usr/bin/{bash,curl,jq,env,mv,sleep,ip} usr/sbin/nft
            install -t "$root/usr/local/bin" "$LAB/pods/kindnetd"
            ;;
        *) die 1 "kubeadm wants an image that the lab cannot make: $name" ;;
    esac
    write_image "$WORK/images/$program" "$name" "$settings" "$root"
}

# preload ROOT IMAGE_FOLDER...: put images in the node's containerd store, packed as in the official image.
preload() {
    local root=$1 image socket=/run/containerd/containerd.sock
    shift
    mount -t tmpfs tmpfs /run
    printf 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]\n' \
        >/run/containerd.toml
    "$TOOLS/../libexec/containerd" --config /run/containerd.toml --root "$root/var/lib/containerd" &
    STORE=$!
    trap 'kill "$STORE"' EXIT
    poll 30 test -S "$socket"
    for image; do
        tar -C "$image" -c . | "$TOOLS/../libexec/ctr" --address "$socket" --namespace k8s.io images import --no-unpack -
    done
    trap - EXIT
    kill "$STORE"
    wait "$STORE"
}

# Layers keep their names: containerd tells compression from the content.
compress_layers() {
    local layer
    for layer in "$WORK"/images/*/*.tar; do
        pigz --fast "$layer"
        mv "$layer.gz" "$layer"
    done
}
