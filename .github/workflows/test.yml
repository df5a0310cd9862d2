name: test
on: [push, pull_request]
permissions:
  contents: read
jobs:
  upstream:
    runs-on: ubuntu-24.04  # glibc 2.39, so TFX installs as published. It has Chrome and its driver.
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: make lint test VARIANT=upstream
