name: macos

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  mac:
    strategy:
      fail-fast: false
      matrix:
        include:
          # An arm64 runner cannot start a virtual machine, so it has no engine.
          - { runner: macos-15, engine: false }
          - { runner: macos-15-intel, engine: true }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95

      - name: Install, with the supervisor for both processors
        run: |
          ./install.sh
          test -x ~/.dual/libexec/dual-linux-aarch64
          test -x ~/.dual/libexec/dual-linux-x86_64

      - name: Check that each shell finds the shims, and that they pass a command on
        run: |
          for shell in /bin/zsh /bin/bash; do
            test "$("$shell" -lic 'command -v node' </dev/null | tail -n 1)" = ~/.dual/bin/node
          done
          test "$(cd / && PATH=~/.dual/bin:$PATH node -p process.platform)" = darwin

      - name: Start an engine
        if: matrix.engine
        run: brew install colima docker && colima start --cpu 2 --memory 4

      - name: Run the README's example
        if: matrix.engine
        working-directory: examples/hello
        run: |
          # shellcheck source=/dev/null
          . ~/.dual/env.sh
          sed -i '' 's/"host"/"node:lts"/' .dual.toml
          dual trust
          npm install
          npm test
          test "$(node -p process.platform)" = linux
          test "$(dual status --json | jq -r .transport)" = stream
          dual doctor
          dual down

      - name: Run the unit tests
        if: ${{ !cancelled() }}
        run: cargo test --locked --lib
