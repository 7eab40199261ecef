---
# The lab has only stand-ins for k3s and MicroK8s. This runs the fleet scenarios on the real ones, in three system containers.
name: Real k3s and MicroK8s

"on":
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  molecule:
    name: ${{ matrix.distribution }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - distribution: k3s
            releases: v1.34.3+k3s1 v1.35.0+k3s1
          - distribution: microk8s
            releases: 1.34/stable 1.35/stable
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - name: Install Incus
        run: |
          sudo apt-get update
          sudo apt-get install --yes --no-install-recommends incus dnsmasq-base
          sudo incus admin init --minimal
          # A new group would count only after the next login.
          sudo chgrp "$(id -g)" /var/lib/incus/unix.socket
          # The runner's Docker has made it drop the containers' traffic.
          sudo iptables --policy FORWARD ACCEPT

      - name: Launch three containers
        run: |
          mkdir -p ~/.ssh
          ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_ed25519
          # The scenario chooses the distribution and names the cluster.
          grep -v '^ *evenkeel_' examples/incus/inventory.yml >"$RUNNER_TEMP/machines.yml"
          tests/tools/run ansible-playbook -i "$RUNNER_TEMP/machines.yml" examples/incus/launch.yml

      - name: Build on two, join the third, reboot and upgrade
        run: make scenarios IMAGES=official SCENARIOS=fleet_${{ matrix.distribution }}
        env:
          EVENKEEL_FLEET_INVENTORY: ${{ runner.temp }}/machines.yml
          EVENKEEL_FLEET_RELEASES: ${{ matrix.releases }}
          EVENKEEL_TEST_POD_IMAGE: docker.io/library/busybox:1.37

      - name: Show the containers' journals
        if: failure()
        run: |
          for name in $(incus list --format csv --columns n); do
            echo "::group::$name"
            incus exec "$name" -- journalctl --no-pager --lines 2000 || true
            echo '::endgroup::'
          done
