# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# Unmodified nova, in its own functional fixtures, on real Open vSwitch.
source tools/nova.sh

LINUX_BRIDGE=tests/nova/test_nova_linuxbridge.py
is_narrowed=$#

function run_tests {
    local status=0
    # Nova must choose its kind of thread before anything else is imported.
    # Release 32 does that in the second module, and the others in the first.
    pytest_in_sandbox -q -p nova.tests.functional -p nova.test \
        --disable-warnings --tb short --timeout 600 "$@" || status=$?
    # 5 means that -k left nothing for this release.
    ((status == 5 && is_narrowed)) || return "$status"
}

need_rig
# For libvirt's schema.
need_packages libvirt0
need_nova34
run_tests tests/nova --ignore "$LINUX_BRIDGE" "$@"

need_nova nova31 'nova==31.0.0' 'os-vif==4.1.*'
# This release, as on Debian 13, runs on eventlet, and has Linux bridge.
export OS_NOVA_DISABLE_EVENTLET_PATCHING=0
# The Linux bridge tests repeat the scenarios of test_nova_ovs.py.
run_tests tests/nova --ignore-glob '*_install.py' --ignore-glob '*_ovs.py' "$@"
