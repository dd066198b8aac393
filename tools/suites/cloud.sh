# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# A whole OpenStack, whose compute host is real Xen under QEMU.
source tools/xen.sh

XEN=$CACHE/cloud
IN_DOM0=('nova==34.*' 'neutron~=29.0.0')

need_rig
need_packages mariadb-server-core qemu-utils rabbitmq-server
need_venv cloud --editable '.[test]' "${IN_DOM0[@]}" glance keystone \
    openstack-placement python-openstackclient osc-placement PyMySQL
build_wheel
need_image "${IN_DOM0[@]}"
pytest_on_xen -rP tests/cloud "$@"
