# SPDX-License-Identifier: Apache-2.0
"""A detour on a real switch. The migration suite sends frames through it."""

import contextlib

from os_vif_xenbridge import host
from os_vif_xenbridge.testing import loading


def test_a_late_renewal_keeps_the_detour_of_a_removed_uplink(ovs, port):
    ovs.add_bridge("br-phys")
    for bridge, name, peer in (
        ("br-int", "int-br-phys", "phy-br-phys"),
        ("br-phys", "phy-br-phys", "int-br-phys"),
    ):
        patch = "type=patch", f"options:peer={peer}"
        ovs.vsctl("add-port", bridge, name, "--", "set", "int", name, *patch)
    port.plug()
    ovs.bind(port.id, 3)

    def flows():
        return ovs.ofctl("dump-flows", "br-int").count(f"dl_dst={port.mac}")

    settings = loading.settings(ovsdb_connection=ovs.connection)
    with contextlib.closing(host.Host(settings)) as here:
        wiring = here.recorded(port.id, expects_ovs=True)
        here.detour(wiring, 60, has_left=False)
        assert flows() == 4
        # The agent does this when the port's binding has moved.
        ovs.vsctl("del-port", wiring.uplink)
    with contextlib.closing(host.Host(settings)) as here:
        here.detour(wiring, 60, has_left=False)
        assert flows() == 4
        here.detour(wiring, 0, has_left=False)
        assert flows() == 0
