name: Wheels

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, platform: linux_x86_64 }
          - { os: ubuntu-24.04-arm, platform: linux_aarch64 }
          - { os: macos-15, platform: macos_arm64 }
          - { os: windows-2025, platform: win_amd64 }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python dev wheel --platform ${{ matrix.platform }}
      # Windows has the software adapter WARP, and the macOS runners a virtual GPU.
      - if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install --yes libvulkan1 mesa-vulkan-drivers
      - name: Install the wheel
        run: >
          python -m pip install dist/*.whl pytest pytest-xdist
          --requirement requirements/run.txt
          --constraint requirements/test.txt --constraint requirements/constraints.txt
      - run: reprise check
      - name: Test the installed wheel
        run: >
          python -m pytest -n auto -m "not full" --conformance=300
          -o "pythonpath=. tests/python/device tests/python/ops tests/python/provider"
          tests/python/conformance/test_conformance.py tests/python/runtime/test_threads.py
          tests/python/models/test_real_models.py::test_minilm
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.platform }}
          path: dist/*.whl
          if-no-files-found: error

  # `pip install .` takes the system's own compiler, which here is MSVC or Apple's Clang.
  source:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install .
      - run: reprise check
