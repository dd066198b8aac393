# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# A whole OpenStack, whose compute hosts are real Xen under QEMU.
source tools/xen.sh

XEN=$CACHE/cloud
IN_DOM0=('nova==34.*' 'neutron~=29.0.0')
GUIDES_PACKAGES=$(sed -n '/apt install/,/[^\\]$/p' docs/nova-on-xen.md |
    sed 's/apt install\|\\//g')

function build_debian_host {
    # The libraries that the guide's pip would download.
    pip_quietly wheel --no-deps --wheel-dir "$XEN/wheels-for-debian" \
        XenAPI tzdata
    as_root tests/xen/image/build "$XEN/debian" sid "$GUIDES_PACKAGES" \
        "$XEN"/wheels-for-debian/*
}

# Print an option for each part that has passed.
function passed_parts {
    [[ ! -f $1/passed ]] || sed 's/^/--ignore=/' "$1/passed"
}

need_rig
need_packages dosfstools fdisk mariadb-server-core mtools openssh-client \
    qemu-utils rabbitmq-server syslinux syslinux-common
need_venv cloud --editable '.[test]' "${IN_DOM0[@]}" glance keystone \
    openstack-placement python-openstackclient osc-placement PyMySQL
build_wheel
need_image "${IN_DOM0[@]}"
unless_built debian-guest.img "$(<tests/cloud/build-debian-guest)" as_root \
    tests/cloud/build-debian-guest "$XEN"/{debian-guest.img,image/pv.initrd}
unless_built debian "$(cat tests/xen/image/*) $GUIDES_PACKAGES" \
    build_debian_host

pytest_on_xen -rP tests/cloud "$@" && exit
compgen -G "$XEN/logs/*/frozen.log" >/dev/null || exit 1
as_root rm -rf "$XEN/logs-before-retry"
as_root mv "$XEN/logs" "$XEN/logs-before-retry"
mapfile -t passed < <(passed_parts "$XEN/logs-before-retry")
say "RETRY: the emulator froze. See ${XEN#"$TOP"/}/logs-before-retry"
pytest_on_xen -rP tests/cloud "${passed[@]}" "$@"
say "Passed after one RETRY"
