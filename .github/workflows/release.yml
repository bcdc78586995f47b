# A tag such as v0.2.0 publishes the archive and the image.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: write
  packages: write
jobs:
  release:
    runs-on: ubuntu-22.04
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: make test dist
      - run: docker build -f docker/Dockerfile -t ottla .
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}
          docker login ghcr.io -u "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for tag in "${GITHUB_REF_NAME#v}" latest; do
            docker tag ottla "$image:$tag"
            docker push "$image:$tag"
          done
          gh release create "$GITHUB_REF_NAME" target/dist/*.tar.gz* --notes-file CHANGELOG.md
