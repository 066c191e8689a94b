#!/bin/bash
# Checks the models with spin, and that each check fails when a needed step is taken out.
set -euo pipefail

models=$(realpath "$(dirname "$0")")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# check holds|fails MODEL [DEFINITION...]
check() {
    local found=inconclusive definitions=("${@:3}")
    spin "${definitions[@]/#/-D}" -a "$models/$2.pml"
    cc -w -DSAFETY -o pan pan.c
    # -E: threads that sleep at the end are no error; the model's last assertion judges them.
    ./pan -E -w22 >report
    if grep -q 'pan:1: assertion violated' report; then
        found=fails
    elif grep -q 'errors: 0' report && ! grep -q -E 'too small|not completed' report; then
        found=holds
    fi
    echo "$found: ${*:2} ($(awk '/states, stored/ { print $1 }' report) states)"
    [[ $found == "$1" ]] || { cat report && exit 1; }
}

# expect holds|fails WORKERS SENDERS STOPPER BORROWER [MISSING-STEP]
expect() {
    check "$1" scheduler WORKERS="$2" SENDERS="$3" STOPPER="$4" BORROWER="$5" "${@:6}"
}

expect holds 1 2 1 0
expect holds 1 2 0 1
expect holds 2 2 0 0
expect holds 2 1 0 1
expect fails 1 2 0 0 NO_RECHECK_BEFORE_SLEEP
expect fails 1 1 0 1 NO_RECHECK_ON_RETURN
expect fails 1 2 0 0 NO_IDLE_COMPARE
expect fails 1 1 1 0 NO_POKE
check holds pause
check holds pause STOPPER
check fails pause NO_POKE_OF_INBOX
check fails pause NO_ALERT
check fails pause STOPPER NO_POKE_OF_PAUSED
check fails pause STOPPER NO_SECOND_LOOK_AT_STOP
check holds pause REUSE
check fails pause REUSE NO_LOOK_AFTER_OPENING
check fails pause REUSE NO_LOOK_AT_STAGE
check holds poller
check fails poller NO_WAKE_OF_POLLER
check fails poller NO_LOOK_AT_COUNT
check fails poller NO_WAKE_ON_WATCH
check holds loop
check fails loop NO_LOOK_AT_POST
check fails loop NO_WAIT_FOR_CLAIMS
check holds substitute
check fails substitute NO_TURN_BEFORE_REQUEST
check fails substitute NO_TURN_BEFORE_FREE
check fails substitute NO_TURN_OF_ITS_OWN
check fails substitute NO_WITHDRAWAL
check holds deque
check fails deque NO_FENCE
check fails deque NO_LOOK_AT_END
check holds supervisor
check fails supervisor NO_PAUSE
check fails supervisor NO_REFUSAL
check fails supervisor NO_EPOCH
check fails supervisor NO_WAIT_FOR_SUBTREE
check fails supervisor NO_ACKNOWLEDGEMENT_BY_RELEASE
check holds topic
check fails topic NO_LOCK
check fails topic NO_DROP_OF_UNSENT
