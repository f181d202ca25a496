name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The upgrade test installs the first release from its commit.
      - uses: mamba-org/setup-micromamba@v2
      - run: sudo --preserve-env="$(compgen -e | paste -sd,)" env "PATH=$PATH" .ci/run
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: reports
          path: .reports
          include-hidden-files: true

  action:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - id: hullbox
        uses: ./deploy/action
        with:
          templates: base
      - run: conformance/run --url "$E2B_API_URL" --api-key "$E2B_API_KEY" --client python-pinned
      - if: always()
        run: sudo deploy/ci stop
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: hullbox-logs
          path: ${{ steps.hullbox.outputs.logs }}
