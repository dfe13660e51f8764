# A tag such as v1.2.3 publishes that version. Only the last job may write anything, and it runs no code that was built.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

permissions: {}

concurrency: release-${{ github.ref }}

defaults:
  run:
    shell: bash

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Compare the tag with the crate's version
        run: grep --fixed-strings --line-regexp "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - name: Check the dependencies, with their advisories
        run: |
          cargo install --locked cargo-deny
          cargo deny --locked check

  build:
    strategy:
      matrix:
        include:
          - {architecture: amd64, runner: ubuntu-24.04}
          - {architecture: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    permissions:
      contents: read
    env:
      ARCHITECTURE: ${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      # The second build finds the programs in the cache, so the image, the archive and the package have the same ones.
      - name: Build the image and the programs
        run: |
          docker build --tag leveret --tag "leveret:$ARCHITECTURE" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" \
            --label "org.opencontainers.image.version=${GITHUB_REF_NAME#v}" .
          docker build --target binaries --output target/binaries .
      - name: Pack them
        run: |
          packaging/debian/build target/binaries target/dist
          tar --create --gzip --owner 0 --group 0 --directory target/binaries \
            --file "target/dist/leveret-${GITHUB_REF_NAME#v}-linux-$ARCHITECTURE.tar.gz" leveret leveretctl leveret-perf
          scripts/build-test-packages target/binaries/leveret target/dist
          mv target/dist/leveret-*.tgz "target/dist/leveret-${GITHUB_REF_NAME#v}-npm-linux-$ARCHITECTURE.tgz"
          docker save --output "target/dist/image-$ARCHITECTURE.tar" "leveret:$ARCHITECTURE"
      - name: Try the image, as one node and as three
        run: |
          LEVERET_CLUSTER_SECRET=$(head -c 24 /dev/urandom | base64)
          export LEVERET_CLUSTER_SECRET
          for COMPOSE_FILE in packaging/compose/{compose,cluster}.yaml; do
            export COMPOSE_FILE
            docker compose up --wait --wait-timeout 120 || { docker compose logs; exit 1; }
            curl --fail --retry 10 --retry-all-errors localhost:15672/health/ready
            docker compose down --volumes
          done
      - name: Try the Debian package
        run: |
          sudo apt-get install --yes ./target/dist/*.deb
          sudo leveretctl --timeout 60 await_startup
          sudo systemctl reload leveret
          sudo apt-get purge --yes leveret
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.architecture }}
          path: target/dist
          if-no-files-found: error
          retention-days: 7

  macos:
    strategy:
      matrix:
        include:
          - {architecture: amd64, runner: macos-15-intel}
          - {architecture: arm64, runner: macos-15}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    permissions:
      contents: read
    env:
      ARCHITECTURE: ${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Try the test broker
        run: cargo test --locked --test testing --test testing-example
      - name: Build the packages for Python and Node.js
        run: |
          cargo build --locked --release --bin leveret
          scripts/build-test-packages target/release/leveret target/dist
          mv target/dist/leveret-*.tgz "target/dist/leveret-${GITHUB_REF_NAME#v}-npm-macos-$ARCHITECTURE.tgz"
      - uses: actions/upload-artifact@v6
        with:
          name: macos-${{ matrix.architecture }}
          path: target/dist
          if-no-files-found: error
          retention-days: 7

  publish:
    needs: [check, build, macos]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write # For the release.
      packages: write # For the image and the chart.
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v7
        with:
          path: dist
          merge-multiple: true
      - name: Log in to the registry
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
      - name: Publish the image
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,} version=${GITHUB_REF_NAME#v}
          for architecture in amd64 arm64; do
            docker load --input "dist/image-$architecture.tar"
            rm "dist/image-$architecture.tar"
            docker tag "leveret:$architecture" "$image:$version-$architecture"
            docker push "$image:$version-$architecture"
          done
          tags=(--tag "$image:$version")
          if [[ $version != *-* ]]; then tags+=(--tag "$image:${version%.*}" --tag "$image:latest"); fi
          docker buildx imagetools create "${tags[@]}" "$image:$version"-{amd64,arm64}
      - name: Publish the chart
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,} version=${GITHUB_REF_NAME#v}
          sed -i "s|^  repository: leveret$|  repository: $image|" packaging/helm/leveret/values.yaml
          helm package packaging/helm/leveret --version "$version" --app-version "$version" --destination dist
          helm push "dist/leveret-$version.tgz" "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
      - name: Publish the release
        env:
          GH_TOKEN: ${{ github.token }}
        working-directory: dist
        run: |
          # GitHub would rename a file with a tilde, and it would then not match its checksum's line.
          for file in *~*; do [[ ! -e $file ]] || mv "$file" "${file//\~/-}"; done
          sha256sum -- * >../SHA256SUMS
          flags=(--verify-tag --title "Leveret ${GITHUB_REF_NAME#v}")
          if [[ $GITHUB_REF_NAME == *-* ]]; then flags+=(--prerelease); fi
          gh release create "$GITHUB_REF_NAME" "${flags[@]}" ./* ../SHA256SUMS \
            --notes "See the [changelog]($GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/CHANGELOG.md)."
