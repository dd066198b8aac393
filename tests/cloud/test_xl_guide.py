# SPDX-License-Identifier: Apache-2.0
"""The steps of docs/xen.md, with real neutron on real Xen."""

from tests.cloud import xl_guests


def test_a_new_guest_from_set_up_to_retirement(dom0, networks, catalogue):
    dom0.run("xenbridge", "status")
    before = dom0.inventory()

    guest = xl_guests.start_web1(dom0, networks.blue, "/tmp/web1.img")
    (port,) = guest.ports
    assert guest.ping(port) == 3
    assert dom0.carriers(port) == [port.uplink]
    assert dom0.xenbridge("check") == (0, [])

    dom0.run("xl", "destroy", "web1")
    dom0.run("xenbridge", "unplug", port.id)
    port.await_status("DOWN")
    assert dom0.inventory() == before
