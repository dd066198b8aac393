# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# The devstack plugin's phases, and a plug with the nova.conf that they write.
source tools/nova.sh

need_rig
need_packages shellcheck
need_nova34
shellcheck -x devstack/settings devstack/plugin.sh
pytest_in_sandbox -q --disable-warnings tests/devstack "$@"
