# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# Injected faults, a state machine and an endurance run, for each wiring.
source tools/lib.sh

need_rig
need_dev_venv
pytest_in_sandbox -q --numprocesses 3 tests/faults "$@"
