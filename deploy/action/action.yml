name: Hullbox
description: Starts a Hullbox server, and points the job's E2B clients at it.

inputs:
  templates:
    description: Built-in templates to build, separated by spaces.
    default: base
  build:
    description: A command that builds your own templates. It runs with the E2B variables set.
    default: ""

outputs:
  logs:
    description: The directory with the server's log, to upload at the end of the job.
    value: ${{ steps.prepare.outputs.logs }}

runs:
  using: composite
  steps:
    - id: prepare
      shell: bash
      run: |
        {
          echo "key=$("$GITHUB_ACTION_PATH/../ci" key)"
          echo "logs=$RUNNER_TEMP/hullbox-logs"
        } >>"$GITHUB_OUTPUT"
    - uses: actions/cache@v4
      with:
        path: ${{ runner.temp }}/hullbox-cache
        key: hullbox-${{ steps.prepare.outputs.key }}-${{ inputs.templates }}
    - id: start
      shell: bash
      env:
        TEMPLATES: ${{ inputs.templates }}
        BUILD: ${{ inputs.build }}
      run: |
        options=(--cache "$RUNNER_TEMP/hullbox-cache" --logs "$RUNNER_TEMP/hullbox-logs")
        for name in $TEMPLATES; do options+=(--template "$name"); done
        [ -z "$BUILD" ] || options+=(--build "$BUILD")
        names=$(compgen -e | paste -sd,)
        exports=$(sudo --preserve-env="$names" env "PATH=$PATH" "$GITHUB_ACTION_PATH/../ci" start "${options[@]}")
        eval "$exports"
        echo "::add-mask::$E2B_API_KEY"
        while IFS=' =' read -r _ name _; do
          echo "$name=${!name}" >>"$GITHUB_ENV"
        done <<<"$exports"
