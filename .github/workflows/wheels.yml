name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:
    inputs:
      publish:
        description: Publish the index on GitHub Pages
        type: boolean
        default: false

permissions: {}

defaults:
  run:
    shell: bash

jobs:
  matrix:
    runs-on: ubuntu-24.04
    permissions:
      contents: read
    outputs:
      matrix: ${{ steps.list.outputs.matrix }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install .
      - id: list
        run: echo "matrix=$(llamawheel-build matrix --json | jq -c .)" >> "$GITHUB_OUTPUT"

  build:
    name: ${{ matrix.id }}
    needs: matrix
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.matrix.outputs.matrix) }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - uses: actions/cache/restore@v4
        with:
          path: ${{ runner.temp }}/cache/ccache
          key: ccache-${{ matrix.id }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: ccache-${{ matrix.id }}-
      - name: Install the vendor's SDK, where there is no managed toolchain
        if: runner.os == 'Windows'
        shell: pwsh
        run: ./scripts/windows_sdk.ps1 $env:RECIPE
        env:
          RECIPE: ${{ matrix.recipe }}
      - name: Build
        # Short of the job's own limit, so that the cache is saved and a rerun resumes.
        timeout-minutes: 330
        run: |
          pip install "cibuildwheel>=4,<5"
          python -m cibuildwheel --config-file cibuildwheel.toml --only "$IDENTIFIER" --output-dir "wheelhouse/$FOLDER" "wheels/$RECIPE"
        env:
          RECIPE: ${{ matrix.recipe }}
          IDENTIFIER: ${{ matrix.identifier }}
          FOLDER: ${{ matrix.folder }}
          CIBW_CONFIG_SETTINGS: ${{ matrix.config_settings }}
          CIBW_MANYLINUX_X86_64_IMAGE: ${{ matrix.image || 'manylinux_2_28' }}
          # A container sees the runner's files under /host.
          LLAMAWHEEL_BUILD_CACHE_DIR: ${{ runner.os == 'Linux' && '/host' || '' }}${{ runner.temp }}/cache
          CCACHE_REMOTE_STORAGE: ${{ secrets.CCACHE_REMOTE_STORAGE }}
      - uses: actions/cache/save@v4
        if: always()
        with:
          path: ${{ runner.temp }}/cache/ccache
          key: ccache-${{ matrix.id }}-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.id }}
          path: wheelhouse
          if-no-files-found: error

  gather:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@v5
        with:
          pattern: wheel-*
          path: wheelhouse
          merge-multiple: true
      - run: pip install .
      - run: llamawheel-build verify --family wheelhouse
      - name: Fetch the record of what is published, so that none of it changes unnoticed
        if: vars.INDEX_URL != ''
        run: curl --fail --silent --show-error --location --output wheelhouse/llamawheel-index.json "$INDEX_URL/llamawheel-index.json"
        env:
          INDEX_URL: ${{ vars.INDEX_URL }}
      - run: llamawheel-build index --variants wheelhouse
      - uses: actions/upload-pages-artifact@v4
        with:
          path: wheelhouse

  publish:
    if: github.event_name == 'workflow_dispatch' && inputs.publish
    needs: gather
    runs-on: ubuntu-24.04
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v4
