# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# The hotplug script, on Xen's own scripts but with no hypervisor.
source tools/lib.sh

need_rig
need_xen_scripts
need_dev_venv
pytest_in_sandbox -q --numprocesses 4 tests/hotplug "$@"
