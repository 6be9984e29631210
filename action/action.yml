name: Verify RevenueCat webhooks
description: Test a webhook handler in every delivery order, or prove that a pull request fixes it

inputs:
  config:
    description: The config file. By default steadycat.verify.toml
  dir:
    description: The tree under test. By default the config's folder
  scenarios:
    description: Only these scenarios, separated by spaces or line breaks
  before:
    description: A git reference or folder with the old code. If it is set, the checked-out code must be proven to fix it
  seed:
    description: Decides which orders are sampled
  receipt:
    description: The folder for the receipt
    default: steadycat-receipt

outputs:
  verdict:
    description: passed, proven, failed or unproven
    value: ${{ steps.run.outputs.verdict }}

runs:
  using: composite
  steps:
    - id: binary
      shell: bash
      working-directory: ${{ github.action_path }}
      run: |
        echo "hash=$(./source-hash)" >>"$GITHUB_OUTPUT"
        ./download "$REPOSITORY_URL" ~/.steadycat/bin >>"$GITHUB_OUTPUT"
      env:
        REPOSITORY_URL: ${{ github.server_url }}/${{ github.action_repository || github.repository }}
    - id: cache
      if: steps.binary.outputs.released != 'true'
      uses: actions/cache/restore@v6
      with:
        path: ~/.steadycat
        key: steadycat-${{ runner.os }}-${{ runner.arch }}-${{ steps.binary.outputs.hash }}
    - if: steps.binary.outputs.released != 'true' && steps.cache.outputs.cache-hit != 'true'
      shell: bash
      working-directory: ${{ github.action_path }}/..
      run: |
        rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
        rustup toolchain install "$rust" --profile minimal --no-self-update
        rustup run "$rust" cargo install --locked --path crates/steadycat --root ~/.steadycat
    # Saved now, since a job that fails saves no cache at its end.
    - if: steps.binary.outputs.released != 'true' && steps.cache.outputs.cache-hit != 'true'
      uses: actions/cache/save@v6
      with:
        path: ~/.steadycat
        key: ${{ steps.cache.outputs.cache-primary-key }}
    - id: run
      shell: bash
      run: PATH="$HOME/.steadycat/bin:$PATH" "$GITHUB_ACTION_PATH/run"
      env:
        INPUT_CONFIG: ${{ inputs.config }}
        INPUT_DIR: ${{ inputs.dir }}
        INPUT_SCENARIOS: ${{ inputs.scenarios }}
        INPUT_BEFORE: ${{ inputs.before }}
        INPUT_SEED: ${{ inputs.seed }}
        INPUT_RECEIPT: ${{ inputs.receipt }}
