---
# The lab has only stand-ins for k3s and MicroK8s. This runs the fleet scenarios on the real ones, on the runner itself.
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
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        distribution: [k3s, microk8s]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - name: List the runner as the only machine
        run: echo 'runner ansible_connection=local ansible_python_interpreter=/usr/bin/python3' >"$RUNNER_TEMP/machines.ini"

      - name: Run the scenario
        run: make scenarios IMAGES=official SCENARIOS=fleet_${{ matrix.distribution }}
        env:
          EVENKEEL_FLEET_INVENTORY: ${{ runner.temp }}/machines.ini
