# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# Sourced by the suites that boot Xen under QEMU. Each sets XEN, the directory
# of its image and logs.
source tools/debian.sh

# From a copy, so that the checkout gets no build/.
function build_wheel {
    rm -rf "$XEN/source" "$XEN/wheel"
    mkdir -p "$XEN/source"
    cp -r LICENSE README.md pyproject.toml setup.{cfg,py} \
        os_vif_xenbridge "$XEN/source"
    pip_quietly wheel --no-deps --wheel-dir "$XEN/wheel" "$XEN/source"
}

function pip_quietly {
    "$VENV/bin/pip" "$@" >"$XEN/pip.log" 2>&1 || {
        cat "$XEN/pip.log" >&2
        return 1
    }
}

BOOKWORMS_PACKAGES="openvswitch-switch linux-image-cloud-amd64
    xen-hypervisor-4.17-amd64 xen-utils-4.17 qemu-system-xen seabios ipxe-qemu
    libvirt-daemon-system libvirt-daemon-driver-xen libvirt-clients
    python3 python3-installer python3-libvirt qemu-utils genisoimage sudo
    conntrack ipset openssh-server
    busybox-static cpio dosfstools mtools syslinux"

# need_image REQUIREMENT...: dom0 holds these and our dependencies, but not our
# package, which changes often.
function need_image {
    unless_built "$XEN/image" "$(sed -n '/^install_requires/,/^$/p' setup.cfg &&
        cat tests/xen/image/*) $BOOKWORMS_PACKAGES $*" build_image "$@"
}

function build_image {
    rm -rf "$XEN/dependencies"
    # Its later releases, which neutron needs, come only as source.
    pip_quietly wheel --no-deps --wheel-dir "$XEN/dependencies" ovs
    pip_quietly download --dest "$XEN/dependencies" --only-binary :all: \
        --python-version 3.11 --platform manylinux2014_x86_64 \
        --platform manylinux_2_28_x86_64 \
        --find-links "$XEN/dependencies" "$XEN"/wheel/*.whl "$@"
    rm "$XEN"/dependencies/os_vif_xenbridge-*
    as_root tests/xen/image/build "$XEN/image" bookworm "$BOOKWORMS_PACKAGES" \
        "$XEN"/dependencies/*
}

# pytest_on_xen PYTEST_ARGUMENT...
function pytest_on_xen {
    need_packages iproute2 qemu-system-x86 util-linux
    as_root rm -rf "$XEN/logs"
    say "Booting Xen. Its consoles are kept in ${XEN#"$TOP"/}/logs"
    XENBRIDGE_XEN=$XEN pytest_in_sandbox --verbose --timeout 3600 \
        --override-ini console_output_style=times "$@"
}
