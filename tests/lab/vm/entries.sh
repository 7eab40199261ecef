# shellcheck shell=bash disable=SC2034,SC2154
# The cache entries of VMs. Needs lib/all.sh.

# shellcheck source=tests/lab/microk8s/entries.sh
source "$LAB/microk8s/entries.sh"

VM_ENGINE_IMAGES=(busybox-image balancer-image registry-image node-image k3s-image)

ENTRY_FILES+=(
    [vm-qemu]='build/debian.sh'
    [vm-base-12]='build/vm-base.sh'
    [vm-base-13]='build/vm-base.sh'
    [vm-disk-12]='build/vm-disk.sh vm/root engine/Corefile'
    [vm-disk-13]='build/vm-disk.sh vm/root engine/Corefile'
    [vm-images]=''
    [vm-snapd]='build/vm-packages.sh'
    [vm-incus]='build/vm-packages.sh vm/root/etc/systemd/system.conf.d'
)
ENTRY_NEEDS+=(
    [vm-disk-12]='vm-base-12 helpers'
    [vm-disk-13]='vm-base-13 helpers host-runtime host-files host-releases microk8s-image'
    [vm-images]=${VM_ENGINE_IMAGES[*]}
    [vm-snapd]='vm-base-13'
    [vm-incus]='vm-base-13 host-runtime microk8s-dqlite'
)
