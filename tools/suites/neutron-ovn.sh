# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# The neutron suite's tests of the daemon and of migration, on OVN.
source tools/lib.sh

need_packages openssh-server ovn-central ovn-host
need_neutron
XENBRIDGE_ML2=ovn pytest_in_sandbox -q tests/neutron/test_neutron_daemon.py \
    tests/neutron/migration/test_migrate.py "$@"
