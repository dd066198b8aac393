# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# The long run of the faults suite, and the variants that CI leaves out.
tools/test faults -- --faults 400 --examples 14 --cycles 1000 "$@"
tools/test hotplug neutron migration neutron-ovn nova -- -m soak "$@"
