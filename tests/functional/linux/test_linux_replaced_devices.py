# SPDX-License-Identifier: Apache-2.0
"""A device recreated under its OVS row.

ovs-vswitchd can keep the row's ofport, and never hear the new device.
"""

import pytest

from tests.functional.linux import rig

pytestmark = pytest.mark.usefixtures("quiet")
each_kind = pytest.mark.parametrize("kind", ["hybrid", "ovs"])


@each_kind
def test_a_deleted_veth_carries_frames_after_a_plug(tenant, kind):
    it = tenant(kind)
    it.port.plug()
    it.wire_up()
    nic = it.boot()
    uplink = rig.wiring_of(it.port).uplink

    rig.ip(f"link del {uplink}")
    it.port.plug()
    assert it.ovs.row("Port", uplink)["tag"] == 4095
    it.ovs.bind(it.port.id, it.number)
    assert nic.ping(rig.PEER) == 3


@each_kind
def test_rows_that_outlive_a_reboot_of_the_host_are_mended(tenant, kind):
    it = tenant(kind)
    it.port.plug()
    it.wire_up()
    with it.ovs.vswitchd.dead():
        for name in rig.own_links(it.port):
            if name in rig.links():
                rig.ip(f"link del {name}")
    it.ovs.await_vswitchd()

    it.port.plug()
    it.ovs.bind(it.port.id, it.number)
    assert it.boot().ping(rig.PEER) == 3


def test_create_tap_replaces_a_tap_that_is_to_be_multiqueue(tenant):
    it = tenant("ovs", create_tap=True)
    it.port.plug()
    peer = it.wire_up()

    it.port.vif.port_profile.multiqueue = True
    it.port.plug()
    with (
        rig.opened_tap(it.port.vif.vif_name, multiqueue=True) as send,
        peer.wire() as wire,
    ):
        assert wire.hear(send()) == 0
