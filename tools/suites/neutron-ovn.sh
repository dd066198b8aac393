# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# The daemon's tests of the neutron suite, on neutron's OVN driver and OVN.
source tools/lib.sh

need_packages ovn-central ovn-host
need_neutron
XENBRIDGE_ML2=ovn pytest_in_sandbox -q tests/neutron/test_neutron_daemon.py "$@"
