# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# The metrics, alert rules and unit, with promtool and systemd-analyze.
source tools/lib.sh

need_rig
need_packages prometheus systemd
need_dev_venv
pytest_in_sandbox -q tests/monitoring "$@"
