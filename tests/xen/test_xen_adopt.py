# SPDX-License-Identifier: Apache-2.0
"""Neutron bug 1268955 on guests wired without the plugin, and its cure."""

import contextlib

from tests.xen import domains, hosts


def _label_as_xenserver_did(dom0, guest, nic):
    for device in guest.devices(0):
        dom0.vsctl(
            "set", "Interface", device, f"external_ids:iface-id={nic.id}"
        )


def _start_on_br_int(dom0, name, nic, pv_drivers):
    spec = f"mac={nic.mac},bridge=br-int,script=vif-openvswitch"
    return domains.under_xl(dom0, name, [spec], pv_drivers=pv_drivers)


def test_adopt_cures_running_guests_whose_wrong_device_was_wired(dom0):
    pv_nic, emulated_nic = hosts.Nic(hosts.RED), hosts.Nic(hosts.BLUE)
    with contextlib.ExitStack() as stack:
        stack.enter_context(dom0.unplugging(pv_nic, emulated_nic))
        pv = stack.enter_context(
            _start_on_br_int(dom0, "old-pv", pv_nic, True)
        )
        emulated = stack.enter_context(
            _start_on_br_int(dom0, "old-emulated", emulated_nic, False)
        )
        guests = {pv: pv_nic, emulated: emulated_nic}
        for guest, nic in guests.items():
            _label_as_xenserver_did(dom0, guest, nic)
            guest.await_boot([nic])
            assert dom0.carriers(nic) == list(guest.devices(0))
        assert pv.driver(pv_nic) == "xen_netfront"
        assert emulated.driver(emulated_nic) == "e1000"

        # Neutron's agent wires one device of the two: here, the idle one.
        dom0.tag(pv.devices(0)[1], pv_nic.network.vlan)
        dom0.tag(emulated.devices(0)[0], emulated_nic.network.vlan)
        assert [guest.ping(nic) for guest, nic in guests.items()] == [0, 0]

        exposed = {finding["port"] for finding in dom0.check()}
        assert exposed == {pv_nic.id, emulated_nic.id}

        dom0.xenbridge("adopt")
        for guest, nic in guests.items():
            assert dom0.carriers(nic) == [nic.device("xbu")]
            for device in guest.devices(0):
                assert dom0.vsctl("port-to-br", device) == nic.bridge
            dom0.bind(nic)
        assert [guest.ping(nic) for guest, nic in guests.items()] == [3, 3]
        assert dom0.check() == []
