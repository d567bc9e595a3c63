name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
      - name: Install Rust
        run: |
          rustup toolchain install 1.100 --profile minimal --component rustfmt,clippy
          rustup default 1.100
      - uses: actions/setup-go@v7
        with: { go-version: "1.27", cache: false }
      - uses: actions/setup-java@v6
        with: { distribution: temurin, java-version: "25" }
      - uses: actions/setup-node@v7
        with: { node-version: "26" }
      - name: Install Maven
        run: |
          cd "$RUNNER_TEMP"
          mvn --batch-mode dependency:unpack -DoutputDirectory=. \
            -Dartifact=org.apache.maven:apache-maven:3.10.3:tar.gz:bin
          echo "$PWD/apache-maven-3.10.3/bin" >>"$GITHUB_PATH"
      - uses: Swatinem/rust-cache@v2
      - run: .ci/run
