name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: python start.py test

  # Real services, events, firewall rules and scheduled tasks, on a runner that is thrown away.
  windows-itself:
    runs-on: windows-latest
    timeout-minutes: 45
    env:
      AUTOOPS_TEST_CHANGES_MACHINE: "1"
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - name: Put Python where only administrators can change it, so that install need not copy it
        run: Copy-Item -Recurse $env:pythonLocation "$env:ProgramFiles\Python315"
      - run: '& "$env:ProgramFiles\Python315\python.exe" start.py test -n 0 tests/host/windows'

  lint:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: pip install -r requirements/dev.txt -e .
      - run: ruff check
      - run: ruff format --check
      - run: mypy
      - run: mypy --platform win32
      - run: lint-imports
