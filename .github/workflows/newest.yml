# Finds out what a new release of another library breaks, before users do.
name: Newest dependencies

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  suite:
    runs-on: ubuntu-24.04
    timeout-minutes: 150
    env:
      PIP_NO_CACHE_DIR: "1"
      TFRECORD_STREAM_STRICT_BUILD: "1"
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.14"
      - run: sudo apt-get update && sudo apt-get install -y libdeflate-dev libjpeg-dev openjdk-17-jre-headless
      - name: Install without the pins
        # The second command overrules any test tool that holds one of these back.
        run: |
          python -m pip install -e ".[test]"
          python -m pip install --upgrade torch fsspec s3fs gcsfs lightning accelerate transformers
          python -m pip list
      - run: python -m pytest --numprocesses=2 --dist=loadfile
