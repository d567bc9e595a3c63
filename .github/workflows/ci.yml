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
        env:
          VERSION: 3.10.3
          SHA512: 7d3df2acfb4fd2a6e0e2bd19509e336484cc7c205e6c26bdba4cf5656a6513ee64d97e8de0350eb484b8e905c9b4b0058b9a14086293fed788599b593a3c16ff
        run: |
          cd "$RUNNER_TEMP"
          curl --fail --silent --show-error --location --retry 3 --output maven.tar.gz \
            "https://repo.maven.apache.org/maven2/org/apache/maven/apache-maven/$VERSION/apache-maven-$VERSION-bin.tar.gz"
          sha512sum --check <<<"$SHA512  maven.tar.gz"
          tar -xzf maven.tar.gz
          echo "$PWD/apache-maven-$VERSION/bin" >>"$GITHUB_PATH"
      - uses: Swatinem/rust-cache@v2
      - run: .ci/run
