# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# A whole OpenStack, whose compute hosts are real Xen under QEMU.
source tools/xen.sh

XEN=$CACHE/cloud
IN_DOM0=('nova==34.*' 'neutron~=29.0.0')
DEBIANS_PART=tests/cloud/test_debian_packages.py
is_narrowed=$#

# It gets what the guide's apt would download, since dom0 has no network.
function build_debian_host {
    local debs=("$XENBRIDGE_DEBS"/*.deb)
    as_root tests/xen/image/build "$XEN/debian" trixie \
        "${debs[*]} neutron-openvswitch-agent" "$XEN/image/pv.img"
}

# Print an option for each part that has passed.
function passed_parts {
    [[ ! -f $1/passed ]] || sed 's/^/--ignore=/' "$1/passed"
}

function run_parts {
    local status=0 passed
    pytest_on_xen -rP "$@" || status=$?
    # 5 means that -k has left nothing.
    ((status == 0 || (status == 5 && is_narrowed))) && return
    compgen -G "$XEN/logs/*/frozen.log" >/dev/null || return 1
    as_root rm -rf "$XEN/logs-before-retry"
    as_root mv "$XEN/logs" "$XEN/logs-before-retry"
    mapfile -t passed < <(passed_parts "$XEN/logs-before-retry")
    say "RETRY: the emulator froze. See ${XEN#"$TOP"/}/logs-before-retry"
    pytest_on_xen -rP "$@" "${passed[@]}"
    say "Passed after one RETRY"
}

need_rig
need_packages dosfstools fdisk mariadb-server-core mtools openssh-client \
    qemu-utils rabbitmq-server syslinux syslinux-common
need_venv cloud --editable '.[test]' "${IN_DOM0[@]}" glance keystone \
    openstack-placement python-openstackclient osc-placement PyMySQL
build_wheel
need_image "${IN_DOM0[@]}"
unless_built "$XEN/debian-guest.img" "$(<tests/cloud/build-debian-guest)" \
    as_root tests/cloud/build-debian-guest \
    "$XEN"/{debian-guest.img,image/pv.initrd}
need_debs
unless_built "$XEN/debian" "$(cat tests/xen/image/* debian/control)" \
    build_debian_host

# Nova lets no host of release 31 join newer ones, so it has its own cloud.
XENBRIDGE_COMPUTE_RPC=6.4 run_parts "$DEBIANS_PART" "$@"
run_parts tests/cloud --ignore "$DEBIANS_PART" "$@"
