name: Wheels

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        include:
          # Not a manylinux image, whose C++ library is too old for the bundled glslang.
          - { os: ubuntu-24.04, container: "python:3.11-bookworm" }
          - { os: macos-15, container: "" }
          - { os: windows-2025, container: "" }
    runs-on: ${{ matrix.os }}
    container: ${{ matrix.container }}
    timeout-minutes: 60
    env:
      MACOSX_DEPLOYMENT_TARGET: "14.0"
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - if: runner.os != 'Linux'
        uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip wheel --no-deps --wheel-dir dist .
      - if: runner.os == 'Linux'
        name: Give the wheel its manylinux tag
        run: |
          python -m pip install --requirement requirements/install.txt
          python -m auditwheel repair --wheel-dir dist dist/*.whl
          rm dist/*-linux_*.whl
      - name: Load the library, since the runners have no GPU to run a model on
        run: |
          python -m pip install dist/*.whl
          python -c "import onnxruntime_ep_reprise as r; r.register(); assert r.operators()"
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.os }}
          path: dist/*.whl
          if-no-files-found: error
