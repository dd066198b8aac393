# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# The last linuxbridge agent, neutron 25's, against the plugin's devices.
source tools/lib.sh

need_rig
need_packages conntrack
need_venv linuxbridge --editable '.[test]' 'neutron==25.2.3' 'pyroute2<0.8'
pytest_in_sandbox -q tests/linuxbridge "$@"
