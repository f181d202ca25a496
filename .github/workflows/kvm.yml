# Runs the tests and the benchmark with Firecracker on real KVM, and fails if the runner has none.
# GitHub's Linux runners have KVM. To use a machine of your own, put its label in the variable KVM_RUNNER.
name: KVM

on:
  workflow_dispatch:
  schedule:
    - cron: "17 3 * * 1"

permissions:
  contents: read

jobs:
  tests:
    runs-on: ${{ vars.KVM_RUNNER || 'ubuntu-24.04' }}
    timeout-minutes: 360
    strategy:
      fail-fast: false
      matrix:
        option: ["", "--manual"]
    steps:
      - run: test -c /dev/kvm && grep -qwE 'vmx|svm' /proc/cpuinfo
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The upgrade test installs the first release from its commit.
      - uses: mamba-org/setup-micromamba@v2
      - run: sudo --preserve-env="$(compgen -e | paste -sd,)" env "PATH=$PATH" tests/run ${{ matrix.option }}
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: reports${{ matrix.option }}
          path: .reports
          include-hidden-files: true

  benchmark:
    runs-on: ${{ vars.KVM_RUNNER || 'ubuntu-24.04' }}
    timeout-minutes: 60
    steps:
      - run: test -c /dev/kvm && grep -qwE 'vmx|svm' /proc/cpuinfo
      - uses: actions/checkout@v4
      - run: sudo apt-get update && sudo apt-get install --yes runsc socat # The baselines need these.
      - id: hullbox
        uses: ./deploy/action
      - run: sudo hullbox doctor --self-test --data-dir /var/lib/hullbox-ci | tee self-test.txt
        shell: bash
      - run: sudo hullbox bench --json --data-dir /var/lib/hullbox-ci | tee benchmark.json
        shell: bash
      - if: always()
        run: sudo deploy/ci stop
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: benchmark
          path: |
            self-test.txt
            benchmark.json
            ${{ steps.hullbox.outputs.logs }}
