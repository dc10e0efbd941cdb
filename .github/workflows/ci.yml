name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    # The tests make network namespaces and mount a small disk.
    container:
      image: node:22-bookworm
      options: --privileged
    steps:
      - uses: actions/checkout@v4
      - run: apt-get update -qq && apt-get install -y -qq python3-venv
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
      - run: bash .ci/run

  # The same tests on each system, with only what its runner has installed.
  portable:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.x"] # The oldest and the newest.
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install --editable '.[test]'
      - run: hcom demo
      - run: hcom doctor
      - run: hcom daemon stop
      - run: python -m pytest -n 4 -rs
        env:
          CI: "" # So that a test which lacks its program is skipped.
