# shellcheck shell=bash
# Apt repositories for hosts that have no way to Debian's.

# index_packages: list the packages of the current folder in the file Packages.
index_packages() {
    local package name
    for package in *.deb; do
        # apt reads the name as part of a URL.
        name=${package//%/-}
        [[ $name == "$package" ]] || mv "$package" "$name"
        dpkg-deb --field "$name"
        printf 'Filename: ./%s\nSize: %s\nSHA256: %s\n\n' "$name" "$(stat -c %s "$name")" "$(sha256sum <"$name" | cut -c-64)"
    done >Packages
}

# write_repository FOLDER PACKAGE...: fill FOLDER/root with a layer that makes these a test host's only apt source.
write_repository() {
    local repository=/usr/share/lab/packages
    mkdir -p "$1/root$repository" "$1/root/etc/apt"
    mmdebstrap --variant=extract --include="${*:2}" --aptopt='Acquire::Retries "3"' \
        --extract-hook="cp \"\$1\"/var/cache/apt/archives/*.deb '$1/root$repository'" trixie "$1/tree"
    rm -rf --one-file-system "$1/tree"
    echo "deb [trusted=yes] file:$repository ./" >"$1/root/etc/apt/sources.list"
    cd "$1/root$repository" && index_packages
}
