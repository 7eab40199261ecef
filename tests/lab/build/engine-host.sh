# shellcheck shell=bash disable=SC2034,SC2154
# The image of a test host that can install a container engine, and its cache entries. Needs lib/all.sh.

ENGINE_HOST_IMAGE=lab/engine-host:latest

ENTRY_FILES+=(
    [engine-packages]='build/repository.sh'
    [engine-host-image]='build/image.sh build/host-image.sh build/engine-host.sh'
)
ENTRY_NEEDS+=(
    [engine-host-image]='host-base host-runtime host-files engine-packages'
)
