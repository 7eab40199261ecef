# shellcheck shell=bash
# Packages for systems without a network. Some depend on udev, so they are only downloaded here.

# write_repository FOLDER ROOT PACKAGE...: an apt repository with all that the packages need beyond the system in ROOT.
write_repository() (
    local root=$1/work/root package
    mkdir -p "$1"/work/{root,upper,overlay}
    mount -t overlay -o "lowerdir=$2,upperdir=$1/work/upper,workdir=$1/work/overlay" overlay "$root"
    mount --rbind /dev "$root/dev"
    chroot "$root" apt-get update
    chroot "$root" apt-get install --yes --download-only --no-install-recommends "${@:3}"
    mv "$root"/var/cache/apt/archives/*.deb "$1"
    umount --lazy "$root"
    rm -rf --one-file-system "$1/work"

    cd "$1" || exit
    for package in *.deb; do
        dpkg-deb --field "$package"
        printf 'Filename: ./%s\nSize: %s\nSHA256: %s\n\n' \
            "$package" "$(stat -c %s "$package")" "$(sha256sum "$package" | cut -d' ' -f1)"
    done >Packages
)
