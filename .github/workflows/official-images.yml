---
# The lab cannot pull the official images. This runs the same Molecule scenarios on them, on the runner's own Docker.
name: Official images

"on":
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  molecule:
    name: ${{ matrix.distribution }} ${{ matrix.scenario }}
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        distribution: [kind, k3s]
        scenario: [default, restart, node_add]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - name: Make room for five nodes
        run: sudo sysctl fs.inotify.max_user_instances=512 fs.inotify.max_user_watches=524288

      - name: Run the scenario
        run: make scenarios IMAGES=official DISTRIBUTION=${{ matrix.distribution }} SCENARIOS=${{ matrix.scenario }}
