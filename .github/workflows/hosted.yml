# This has never run: it has only been checked with actionlint. Once it has passed, remove this remark
# and update the table of systems in docs/limits.md.
name: Hosted runners

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  systems:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, windows-2025, macos-15]
        python: ["3.11"]
        resolution: [lowest-direct, highest]
        include:
          - { os: ubuntu-24.04, python: "3.14", resolution: highest }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: astral-sh/setup-uv@v6
        with:
          python-version: ${{ matrix.python }}
          activate-environment: true
      - name: Install
        run: |
          uv pip install --resolution ${{ matrix.resolution }} -e .
          uv pip install hypothesis pytest
      - name: Run the quickstart
        env:
          # Only the Linux runners have an engine for Linux containers.
          MATRIX_LAUNCHER: ${{ runner.os == 'Linux' && 'docker' || 'venv' }}
        run: matrix run examples/quickstart.yaml --out runs/quickstart
      - name: Test the main commands
        run: pytest -m "not gpu" -k "not image" tests/systems/test_{tour,hardware,emulated_results}.py
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: quickstart-${{ matrix.os }}-${{ matrix.python }}-${{ matrix.resolution }}
          path: runs/quickstart

  install:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-22.04, windows-2025, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - uses: astral-sh/setup-uv@v6
      - name: Install as the README says, with a Python that uv downloads
        run: |
          uv tool install --managed-python --python 3.11 .
          "$(uv tool dir --bin)/matrix" capture builtin:stem
