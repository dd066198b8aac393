# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# The installed package on real Xen, with HVM guests, all emulated by QEMU.
source tools/xen.sh

XEN=$CACHE/xen

need_dev_venv
build_wheel
# shellcheck disable=SC2119  # The plain image has no further packages.
need_image
pytest_on_xen tests/xen "$@"
