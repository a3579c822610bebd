name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  linux:
    strategy:
      matrix:
        include:
          - {cpu: x86_64, runner: ubuntu-24.04}
          - {cpu: aarch64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
      - run: sudo apt-get update && sudo apt-get install -y musl-tools
      - run: scripts/package.sh ${{ matrix.cpu }}-unknown-linux-musl
      - uses: actions/upload-artifact@v4
        with: {name: "linux-${{ matrix.cpu }}", path: target/dist/*.tar.gz}

  macos:
    needs: linux
    strategy:
      matrix:
        cpu: [x86_64, aarch64]
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with: {name: "linux-${{ matrix.cpu }}", path: linux}
      - run: tar -xzf linux/*.tar.gz -C linux
      - run: scripts/package.sh ${{ matrix.cpu }}-apple-darwin linux/agentlab-guest
      - uses: actions/upload-artifact@v4
        with: {name: "macos-${{ matrix.cpu }}", path: target/dist/*.tar.gz}

  service:
    needs: linux
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with: {pattern: "linux-*", path: target/dist, merge-multiple: true}
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3
        with: {registry: ghcr.io, username: "${{ github.actor }}", password: "${{ github.token }}"}
      - run: scripts/package-service.sh "ghcr.io/${GITHUB_REPOSITORY,,}" "${GITHUB_REF_NAME#v}"
      - uses: actions/upload-artifact@v4
        with: {name: service, path: target/service/*}

  draft:
    needs: [linux, macos, service]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with: {merge-multiple: true}
      - run: |
          sha256sum -- *.tar.gz *.tgz compose.yaml >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --generate-notes ./*
        env:
          GH_TOKEN: ${{ github.token }}
