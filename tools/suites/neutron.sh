# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# Unmodified neutron with its OVS agent, RabbitMQ and MariaDB.
source tools/lib.sh

need_rig
need_packages conntrack ipset mariadb-server-core rabbitmq-server
need_xen_scripts
need_venv neutron --editable '.[neutron,test]' 'neutron~=29.0.0' PyMySQL werkzeug
pytest_in_sandbox -q tests/neutron "$@"
