# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# Real ovn-northd and ovn-controller.
source tools/lib.sh

need_rig
need_packages ovn-central ovn-host
need_dev_venv
pytest_in_sandbox -q tests/ovn "$@"
