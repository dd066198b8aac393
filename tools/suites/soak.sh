# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# The long run of the faults suite.
set -- --faults 400 --examples 14 --cycles 1000 "$@"
source tools/suites/faults.sh
