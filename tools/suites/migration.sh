# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# Stand-in guests move between two hosts, with neutron's OVS agent.
source tools/lib.sh

need_packages conntrack ipset openssh-server rabbitmq-server
need_neutron
pytest_in_sandbox -q tests/neutron/migration "$@"
