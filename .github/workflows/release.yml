name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, platform: linux-x86_64 }
          - { os: ubuntu-24.04-arm, platform: linux-arm64 }
          - { os: macos-15-intel, platform: macos-x86_64 }
          - { os: macos-15, platform: macos-arm64 }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      # Builds the binary, and lets none be released that cannot prove its promises.
      - uses: ./
      - name: Pack
        env:
          PLATFORM: ${{ matrix.platform }}
        run: |
          version=$(seatbox --version)
          if [ "$version" != "seatbox ${GITHUB_REF_NAME#v}" ]; then
            echo "::error::The tag is $GITHUB_REF_NAME, but Cargo.toml gives $version"
            exit 1
          fi
          mkdir dist
          cp "$(command -v seatbox)" LICENSE README.md dist
          seatbox man > dist/seatbox.1
          tar -czf "seatbox-$PLATFORM.tar.gz" -C dist seatbox seatbox.1 LICENSE README.md
          [ "$RUNNER_OS" != Linux ] || packaging/deb dist/seatbox "seatbox-$PLATFORM.deb"
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.platform }}
          path: seatbox-*
          if-no-files-found: error

  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          merge-multiple: true
      - name: Publish with checksums
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum seatbox-* > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes seatbox-* SHA256SUMS
