# A tag such as v0.1.0 makes a release. A run that is started by hand builds and tries everything, and publishes nothing.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          # These containers have glibc 2.28, so that the binary runs on older systems than the runner's.
          - { platform: linux-x64, runner: ubuntu-24.04, container: quay.io/pypa/manylinux_2_28_x86_64 }
          - { platform: linux-arm64, runner: ubuntu-24.04-arm, container: quay.io/pypa/manylinux_2_28_aarch64 }
          - { platform: darwin-x64, runner: macos-15-intel, container: "" }
          - { platform: darwin-arm64, runner: macos-15, container: "" }
    name: Build ${{ matrix.platform }}
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    env:
      MACOSX_DEPLOYMENT_TARGET: "11.0"
    steps:
      - uses: actions/checkout@v7
        with: { persist-credentials: false }
      - name: Check that the tag is the version
        if: github.event_name == 'push'
        run: grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - name: Prepare the container
        if: matrix.container != ''
        run: |
          dnf install -y libatomic
          curl --proto '=https' --fail --silent --show-error https://sh.rustup.rs | sh -s -- -y --default-toolchain none
          printf '%s\n' "$HOME/.cargo/bin" /opt/python/cp313-cp313/bin >>"$GITHUB_PATH"
      - uses: actions/setup-node@v7
        with: { node-version: 26 }
      - name: Install Rust
        run: |
          rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install "$rust" --profile minimal --no-self-update
          rustup default "$rust"
      # Before the build, while the checkout is as the Action will see it.
      - run: mkdir dist && action/source-hash >dist/SOURCE_HASH
      - run: deploy/packages dist
      - run: deploy/try-packages dist
      - run: cp "$(deploy/archive)" dist
      - name: Keep one copy of what is the same on every platform
        if: matrix.platform != 'linux-x64'
        run: rm dist/SOURCE_HASH dist/steadycat-[0-9]*.tgz dist/steadycat-client-*.tgz
      - uses: actions/upload-artifact@v7
        with:
          name: dist-${{ matrix.platform }}
          path: dist

  image:
    needs: build
    strategy:
      matrix:
        include:
          - { platform: linux-x64, runner: ubuntu-24.04 }
          - { platform: linux-arm64, runner: ubuntu-24.04-arm }
    name: Image for ${{ matrix.platform }}
    runs-on: ${{ matrix.runner }}
    permissions: { contents: read, packages: write }
    env:
      PLATFORM: ${{ matrix.platform }}
    steps:
      - uses: actions/checkout@v7
        with: { persist-credentials: false }
      - uses: actions/download-artifact@v8
        with:
          name: dist-${{ matrix.platform }}
          path: dist
      - name: Build, with the released binary in place of the Dockerfile's first stage
        run: |
          mkdir -p built/src/target/release
          tar -xzf dist/*.tar.gz -C built/src/target/release --strip-components=1
          docker buildx build --load --file deploy/Dockerfile --build-context build=built --tag steadycat \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
      - name: Try it
        run: |
          docker run --rm --volume data:/data steadycat init
          docker run --detach --volume data:/data --publish 127.0.0.1:8080:8080 steadycat
          curl --fail --retry 10 --retry-delay 1 --retry-all-errors http://127.0.0.1:8080/readyz
      - name: Push
        if: github.event_name == 'push'
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}-$PLATFORM
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker tag steadycat "$image"
          docker push "$image"

  release:
    needs: [build, image]
    if: github.event_name == 'push'
    runs-on: ubuntu-24.04
    permissions: { contents: write, packages: write }
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/download-artifact@v8
        with: { pattern: dist-*, merge-multiple: true }
      - name: Give both architectures' images one name
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}
          tagged=$image:${GITHUB_REF_NAME#v}
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create --tag "$tagged" --tag "$image:latest" "$tagged"-linux-{x64,arm64}
      - name: Make the release, with checksums
        run: |
          sha256sum steadycat-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes -- *

  registries:
    needs: release
    # Set this variable once PyPI and npm trust this workflow as the publisher of the packages.
    if: vars.PUBLISH_PACKAGES == 'true'
    runs-on: ubuntu-24.04
    environment: release
    permissions: { id-token: write }
    steps:
      - uses: actions/download-artifact@v8
        with: { pattern: dist-*, merge-multiple: true }
      - uses: actions/setup-node@v7
        with: { node-version: 26 }
      - name: Publish to npm, the binaries before the package that needs them
        run: |
          for package in ./steadycat-{darwin,linux,client}-*.tgz ./steadycat-[0-9]*.tgz; do
            npm publish --access public "$package"
          done
      - run: mkdir dist && mv ./*.whl dist
      - uses: pypa/gh-action-pypi-publish@release/v1
