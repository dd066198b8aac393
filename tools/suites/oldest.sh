# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# The unit and functional tests on the oldest libraries that setup.cfg allows.
source tools/lib.sh

need_rig
need_packages sudo
mapfile -t oldest < <(
    sed -n '/^install_requires/,/^$/s/^ *\(.*\)>=\([0-9.]*\).*/\1~=\2.0/p' setup.cfg
)
need_venv oldest --editable '.[test]' "${oldest[@]}"
# That os-vif's port profile has no create_tap.
pytest_in_sandbox -q --numprocesses 4 -k "not create_tap" \
    tests/unit tests/functional "$@"
