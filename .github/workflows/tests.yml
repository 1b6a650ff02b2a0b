name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tox:
    name: ${{ matrix.env }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        env:
          - lint
          - docs
          - numpy
          - pytorch
          - tensorflow
          - cross
          - stand-in
          - oldest
          - oldest-pytorch
          - oldest-tensorflow
        python: ["3.11"]
        include:
          - { env: py312, python: "3.12" }
          - { env: py313, python: "3.13" }
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - run: pip install tox && tox -e ${{ matrix.env }}
