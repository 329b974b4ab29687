# This workflow has not run yet. docs/reference/platforms.md says what has.
name: test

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
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.14"]
        include:
          - { os: ubuntu-latest, python: "3.12" }
          - { os: ubuntu-latest, python: "3.13" }
          - { os: ubuntu-latest, python: "3.15" }
          - { os: ubuntu-24.04-arm, python: "3.13" }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    steps:
      - run: git config --global core.autocrlf false # the stored samples must keep their bytes
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - if: runner.os == 'Linux' # a software GPU, and the headers for h5py where it has no wheel
        run: sudo apt-get update && sudo apt-get install -y libvulkan1 mesa-vulkan-drivers libhdf5-dev
      - if: runner.os == 'Windows'
        run: choco install make
      - run: make test PYTHON=python
