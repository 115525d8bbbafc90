name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # .ci/run installs Debian packages as root, and the C++ kernels need GCC 12.
    container:
      image: python:3.11-bookworm
      # Ray keeps its object store in shared memory, and --init reaps the workers that tests kill.
      options: --init --shm-size=2g
    env:
      # The CUDA build of PyTorch takes gigabytes of the runner's small disk.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Let git read a checkout that the runner's user owns
        run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - name: Install micromamba, with which .ci/run installs an S3 server
        uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: .ci/run
