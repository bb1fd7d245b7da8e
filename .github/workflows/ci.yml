name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    name: ${{ matrix.run }} on Python ${{ matrix.python }}
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.11", run: .ci/run }
          - { python: "3.11", run: make test-long }
          - { python: "3.11", run: make test-install }
          - { python: "3.11", run: make test-torch TORCH=2.14.1 }
          - { python: "3.12", run: make test-torch TORCH=2.15.0 }
          - { python: "3.14", run: make test-torch TORCH=2.16.0 }
          - { python: "3.10", run: make test-oldest }
          - { python: "3.15", run: make test-core }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          allow-prereleases: true
      - run: ${{ matrix.run }}
