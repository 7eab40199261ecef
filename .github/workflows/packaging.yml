---
# What a release needs, and is too slow for `make test`.
name: Packaging

"on":
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  tools:
    name: ${{ matrix.target }}
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        target: [release-checks, newest, docs]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - name: Run the target
        run: make ${{ matrix.target }}

  installed:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - name: Run the target as root, which the lab needs
        run: |
          sudo git config --system --add safe.directory "$PWD"
          sudo make installed
