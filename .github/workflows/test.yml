name: Test

on:
  push:
    branches: [main]
  pull_request:

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.11", scvi: "scvi-tools==1.4.2" }
          - { python: "3.12", scvi: "scvi-tools" }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: pip install "torch<2.16" --index-url https://download.pytorch.org/whl/cpu
      - run: pip install --editable ".[dev]" "${{ matrix.scvi }}"
      - run: ruff check . && ruff format --check . && mypy
      - run: python -m pytest
      - run: sphinx-build -W docs docs/_build
