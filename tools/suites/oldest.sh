# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# The oldest libraries that setup.cfg allows.
source tools/lib.sh

need_rig
need_packages sudo
mapfile -t oldest < <(
    sed -n '/^install_requires/,/^$/s/^ *\(.*\)>=\([0-9.]*\).*/\1~=\2.0/p' setup.cfg
)
need_venv oldest --editable '.[test]' "${oldest[@]}"
# The tests that go deepest into each library. That os-vif's port profile
# has no create_tap.
pytest_in_sandbox -q --numprocesses 3 -k "not create_tap" \
    tests/unit/test_{library_internals,options,vifs}.py \
    tests/unit/xapi/test_login.py \
    tests/functional/cli/test_cli_logging.py \
    tests/functional/linux/test_linux_privsep.py \
    tests/functional/ovs/test_{batching,limits_and_mirrors,replug,trunks}.py "$@"
