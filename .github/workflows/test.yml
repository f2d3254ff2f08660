name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install 1.95 --profile default && rustup default 1.95
      # This runs as root, because the rigs need root. The commands under test still run as an ordinary user.
      - run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" bash .ci/run
