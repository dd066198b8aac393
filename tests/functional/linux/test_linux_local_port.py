# SPDX-License-Identifier: Apache-2.0
"""An OVS interim bridge's own tap, which outlives a dead ovs-vswitchd."""

import pytest

from tests.functional.linux import rig


def remove_local_port(port):
    """Return whether the plugin took the device for one, and removed it."""
    kernel = rig.loaded_backend()
    had = kernel.has_local_port(port.id)
    kernel.remove_local_port(port.id, rig.call())
    assert not kernel.has_local_port(port.id)
    return had, port.bridge not in rig.links()


def test_the_tap_of_a_deleted_bridge_is_removed(tenant):
    it = tenant("ovs")
    it.port.plug()
    with it.ovs.vswitchd.dead():
        it.ovs.vsctl("--no-wait", "del-br", it.port.bridge)
    it.ovs.await_vswitchd()
    assert remove_local_port(it.port) == (True, True)


@pytest.mark.parametrize(
    ("settings", "is_ours"),
    [
        ("promisc on", True),
        ("promisc off", False),
        ("promisc on up", False),
        ("promisc on alias mine", False),
    ],
)
def test_a_tap_without_the_derived_mac(tenant, settings, is_ours):
    port = tenant("ovs").port
    rig.ip(f"tuntap add {port.bridge} mode tap")
    rig.ip(f"link set {port.bridge} {settings}")
    assert remove_local_port(port) == (is_ours, is_ours)


def test_a_linux_interim_bridge_is_no_local_port(tenant):
    port = tenant("linuxbridge").port
    port.plug()
    assert remove_local_port(port) == (False, False)
