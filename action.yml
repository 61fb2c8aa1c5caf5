name: seatbox doctor
description: Install seatbox, and prove that seats hold every promise on this runner

inputs:
  seats:
    description: Seats or adapters to probe, separated by spaces. The default is every vendor CLI on PATH
    default: ""
  tier:
    description: How the kernel is asked to contain a seat (auto, namespaces or landlock)
    default: auto
  junit:
    description: The JUnit XML file to write, relative to working-directory
    default: seatbox-doctor.xml
  working-directory:
    description: Where doctor runs
    default: .

runs:
  using: composite
  steps:
    - name: Install seatbox
      shell: bash
      run: |
        # From here, the caller's rust-toolchain.toml does not choose the compiler.
        cd "$GITHUB_ACTION_PATH" || exit
        cargo install --locked --path . --root "$RUNNER_TEMP/seatbox" --target-dir "$RUNNER_TEMP/seatbox/build"
        echo "$RUNNER_TEMP/seatbox/bin" >> "$GITHUB_PATH"

    - name: Let seatbox make user namespaces, where AppArmor restricts them
      if: runner.os == 'Linux'
      shell: bash
      run: |
        [ "$(cat /proc/sys/kernel/apparmor_restrict_unprivileged_userns 2>/dev/null)" = 1 ] || exit 0
        # Doctor still decides: the landlock tier needs no user namespace.
        if ! { seatbox apparmor | sudo -n tee /etc/apparmor.d/seatbox && sudo -n apparmor_parser -r /etc/apparmor.d/seatbox; }; then
          echo "::warning::AppArmor restricts user namespaces, and seatbox's profile could not be loaded"
        fi

    - name: Run doctor
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        DOCTOR_SEATS: ${{ inputs.seats }}
        DOCTOR_TIER: ${{ inputs.tier }}
        DOCTOR_JUNIT: ${{ inputs.junit }}
      run: |
        read -ra seats <<< "${DOCTOR_SEATS//$'\n'/ }"
        mkdir -p -- "$(dirname -- "$DOCTOR_JUNIT")"
        # Doctor can quote a seat, and the runner would obey a workflow command in that text.
        resume=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
        echo "::stop-commands::$resume"
        trap 'echo "::$resume::"' EXIT
        seatbox doctor --tier="$DOCTOR_TIER" --junit="$DOCTOR_JUNIT" --markdown="$GITHUB_STEP_SUMMARY" -- "${seats[@]}" 2>&1
