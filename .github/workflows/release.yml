name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    name: ${{ matrix.target }}
    runs-on: ${{ matrix.runner }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-22.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-22.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
          - { runner: macos-15, target: aarch64-apple-darwin }
          - { runner: windows-2025, target: x86_64-pc-windows-msvc }
    defaults:
      run:
        shell: bash
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Build the command
        run: |
          rustup toolchain install 1.95 --profile minimal
          cargo +1.95 build --locked --release -p tensorcask-cli --target-dir command
          mkdir dist "tensorcask-$TARGET"
          program=tensorcask
          [ "$RUNNER_OS" != Windows ] || program=tensorcask.exe
          cp "command/release/$program" LICENSE-* "tensorcask-$TARGET"
          tar -czf "dist/tensorcask-$TARGET.tar.gz" "tensorcask-$TARGET"
      - name: Build the wheel
        uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          rust-toolchain: "1.95"
          manylinux: "2_28"
          args: --locked --release --out dist
      - name: Try both
        run: |
          "tensorcask-$TARGET/tensorcask" convert examples/sample.safetensors sample.cask --compress auto
          python -m pip install dist/*.whl
          python -m tensorcask diff examples/sample.safetensors sample.cask
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist

  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --generate-notes --repo "$GITHUB_REPOSITORY"
        env:
          GH_TOKEN: ${{ github.token }}
