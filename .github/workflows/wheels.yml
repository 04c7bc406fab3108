name: Wheels

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: wheels-${{ github.ref }}
  cancel-in-progress: true

env:
  # torch's CUDA libraries would fill the disk if pip kept a second copy.
  PIP_NO_CACHE_DIR: "1"

defaults:
  run:
    shell: bash

jobs:
  wheel:
    name: ${{ matrix.os }}, Python ${{ matrix.python }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2022]
        python: ["3.10", "3.11", "3.12", "3.13", "3.14"]
    env:
      MACOSX_DEPLOYMENT_TARGET: "11.0"
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}

      - if: runner.os == 'Linux'
        uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - if: runner.os == 'Linux'
        name: Build with scripts/wheel
        run: scripts/wheel

      - if: runner.os == 'Windows'
        uses: ilammy/msvc-dev-cmd@v1
      - if: runner.os == 'Windows'
        uses: ilammy/setup-nasm@v1
      - if: runner.os != 'Linux'
        name: Build libjpeg-turbo and libdeflate
        env:
          CC: ${{ runner.os == 'Windows' && 'cl' || 'clang' }}
        run: |
          scripts/platforms/libjpeg.sh build/libjpeg
          scripts/platforms/libdeflate.sh build/libdeflate
      - if: runner.os != 'Linux'
        name: Build with cibuildwheel
        # Bash on Windows has a `link` of its own, which hides MSVC's.
        shell: pwsh
        env:
          PYTHON_VERSION: ${{ matrix.python }}
          PLATFORM: ${{ runner.os == 'Windows' && 'win_amd64' || 'macosx_arm64' }}
        run: |
          $version = $env:PYTHON_VERSION.Replace(".", "")
          pipx run "cibuildwheel>=3.2,<4" --only "cp$version-$env:PLATFORM" --output-dir dist

      - name: Install the wheel in the place of the source
        run: |
          rm -r tfrecord_stream
          wheels=(dist/*.whl)
          python -m pip install "${wheels[0]}[vision,arrow]" psutil pytest pytest-timeout
      - name: Run a job with workers
        run: mkdir job && cd job && python ../tests/release/main_job.py wheel
      - name: Test, but not what reads the source or starts torchrun
        run: >-
          python -m pytest tests/codec tests/order tests/platforms tests/vision
          tests/release/test_without_torch.py --ignore tests/vision/test_training_script.py
          -k "not test_no_other_module_asks_which_system_this_is"
      - uses: actions/upload-artifact@v5
        with:
          name: ${{ matrix.os }}-${{ matrix.python }}
          path: dist/

  suite:
    name: The whole suite, Python ${{ matrix.python }}
    runs-on: ubuntu-24.04
    timeout-minutes: 150
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.14"]
    env:
      TFRECORD_STREAM_STRICT_BUILD: "1"
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: sudo apt-get update && sudo apt-get install -y libdeflate-dev libjpeg-dev openjdk-17-jre-headless
      - run: scripts/test
