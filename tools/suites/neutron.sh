# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# Unmodified neutron with its OVS agent, RabbitMQ and MariaDB.
source tools/lib.sh

need_packages conntrack ipset rabbitmq-server
need_neutron
pytest_in_sandbox -q tests/neutron --ignore tests/neutron/migration \
    --ignore tests/neutron/pool "$@"
