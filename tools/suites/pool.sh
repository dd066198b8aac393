# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# An XCP-ng pool on the fake XAPI, with real neutron, SSH and Open vSwitch.
source tools/lib.sh

need_packages conntrack ipset openssh-server rabbitmq-server
need_dom0s_python
need_releases
need_neutron
pytest_in_sandbox -q tests/neutron/pool "$@"
