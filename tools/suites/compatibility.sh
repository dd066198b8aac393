# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# What each past release left on a host, and what was written against it.
source tools/nova.sh

need_rig
need_xen_scripts
need_releases
# The driver authors' example imports nova.
need_nova34
pytest_in_sandbox -q --disable-warnings tests/compatibility "$@"
