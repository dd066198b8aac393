# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# Real frames through a private Open vSwitch and the kernel's bridges.
source tools/lib.sh

need_rig
need_packages sudo
need_dev_venv
pytest_in_sandbox -q --numprocesses 4 tests/functional "$@"
