# shellcheck shell=bash
# Trees of Debian 13 packages.

# debian_tree VARIANT FOLDER PACKAGE...: "minbase" installs; "extract" only unpacks, which is faster.
debian_tree() {
    local variant=$1 folder=$2
    shift 2
    mmdebstrap --variant="$variant" --include="$*" --aptopt='Acquire::Retries "3"' \
        --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' trixie "$folder"
}

# engine_tree FOLDER PACKAGE...: a tree whose /usr can stand in for the machine's.
engine_tree() {
    local name
    debian_tree extract "$@" iptables procps
    # Normally made by the packages' install scripts.
    for name in ip{,6}tables{,-save,-restore}; do
        ln -s xtables-nft-multi "$1/usr/sbin/$name"
    done
    # Nodes mount it. Empty, so that they cannot load a module into the machine's kernel.
    mkdir -p "$1/usr/lib/modules"
}
