# SPDX-License-Identifier: Apache-2.0
"""An Open vSwitch in memory, and hypothesis's ways of furnishing one."""

import dataclasses

from hypothesis import strategies as st

from os_vif_xenbridge.model import marks, naming
from os_vif_xenbridge.model.wiring import Create, Kind, LinkType, Wiring
from os_vif_xenbridge.ovs.plan import plug
from os_vif_xenbridge.ovs.snapshot import (
    Bridge,
    FrozenSnapshot,
    Port,
    RowChange,
)

NOW = 1_700_000_000
TRUNK = "tbr-0a1b2c3d-4"


def wiring(number=1, kind=Kind.OVS, **fields):
    port_id = f"{number:08x}-0000-4000-8000-000000000000"
    usual = {
        "port_id": port_id,
        "iface_id": port_id,
        "instance_id": f"{number:08x}-1111-4000-8000-000000000000",
        "mac": f"fa:16:3e:00:00:{number:02x}",
        "mtu": 1500,
        "integration_bridge": "br-int",
        "vif_name": naming.device_name("tap", port_id),
        "linux_bridge": "" if kind is Kind.OVS else f"qbr{number}",
    }
    return Wiring(kind=kind, **usual | fields)


def device(name, bridge, ids=(), **fields):
    usual = {"ofport": 1, "mtu": 1500}
    return Port(
        name=name, bridge=bridge, external_ids=dict(ids), **usual | fields
    )


def dead(name, bridge, ids=()):
    error = f"could not open network device {name} (No such device)"
    return device(name, bridge, ids, ofport=-1, error=error)


def patch(name, bridge, peer, ids=()):
    return device(name, bridge, ids, type="patch", options={"peer": peer})


class Switch:
    def __init__(self, *rows, under_xapi=False):
        self.rows = FrozenSnapshot([Bridge(name="br-int"), *rows])
        self.under_xapi = under_xapi
        self.is_blocked = False
        self.ifindex = 7

    def planner(self, wanted, snapshot=None):
        ifindexes = dict.fromkeys(plug.devices_we_make(wanted), self.ifindex)
        context = plug.Context(
            ifindexes, self.is_blocked, self.under_xapi, NOW
        )
        return plug.plan(wanted, context, snapshot or self.rows)

    def plug(self, wanted):
        """Return the changes made. It stops at a refusal."""
        written = []
        for _ in range(4):
            plan = self.planner(wanted)
            if not plan.changes or self.refusals(wanted):
                return written
            self.commit(plan.changes)
            written += plan.changes
        raise AssertionError(f"still planning {plan.differences}")

    def refusals(self, wanted):
        found = self.planner(wanted).differences
        return [each.code for each in found if not each.is_repairable]

    def commit(self, changes):
        """Apply them, and have ovs-vswitchd take up each new port."""
        for change in changes:
            assert (
                change.before is None or change.before in self.rows.records()
            )
        self.rows = self.rows.after(changes)
        self.put(
            *(
                dataclasses.replace(port, ofport=1)
                for port in self.rows.ports()
                if port.ofport is None
            )
        )
        assert all(self.rows.bridge(p.bridge) for p in self.rows.ports())

    def put(self, *rows):
        self.rows = self.rows.after(RowChange(None, row) for row in rows)

    def edit(self, row, **fields):
        self.put(dataclasses.replace(row, **fields))

    def drop(self, row):
        self.rows = self.rows.after([RowChange(row, None)])

    def settings(self):
        """Return all that a client can write, by each row's label."""
        return {
            row.label: {field: getattr(row, field) for field in row.SETTINGS}
            for row in self.rows.records()
        }


def wirings(number):
    bridges = st.sampled_from(["br-int", "br-int", f"{TRUNK[:-1]}{number}"])
    common = {
        "integration_bridge": bridges,
        "mtu": st.sampled_from([1450, 1500, 9000]),
        "isolate": st.booleans(),
        # A MAC address is unique only within its network.
        "mac": st.sampled_from(["fa:16:3e:00:00:01", "fa:16:3e:00:00:02"]),
    }
    ovs = st.builds(
        wiring,
        st.just(number),
        link_type=st.sampled_from(LinkType),
        create=st.sampled_from(Create),
        **common,
    )
    hybrid = st.builds(wiring, st.just(number), st.just(Kind.HYBRID), **common)
    return st.one_of(ovs, ovs, ovs, hybrid)


@st.composite
def cases(draw):
    """Draw a switch with bystanders, and the wiring that port 1 should get.

    Port 1 may have been plugged otherwise, have a guest, and be damaged.
    """
    switch = Switch(under_xapi=draw(st.booleans()))
    for number in range(2, draw(st.integers(2, 4))):
        bystander = draw(wirings(number))
        switch.plug(bystander)
        _start_guest(draw, switch, bystander, number)
    wanted = draw(wirings(1))
    if draw(st.integers(0, 3)):
        same_kind = wirings(1).filter(lambda w: w.kind is wanted.kind)
        switch.plug(draw(st.one_of(st.just(wanted), same_kind)))
    _start_guest(draw, switch, wanted, 1)
    for _ in range(draw(st.integers(0, 2))):
        _damage(draw, switch, wanted)
    return switch, wanted


def _start_guest(draw, switch, wanted, domid):
    if wanted.kind is not Kind.OVS or not draw(st.integers(0, 3)):
        return
    ids = {"attached-mac": wanted.mac, "xen-vm-uuid": wanted.instance_id}
    bridge = draw(st.sampled_from([wanted.interim_bridge, "br-int"]))
    if switch.rows.bridge(bridge) is None:
        bridge = "br-int"
    for name in (f"vif{domid}.0", f"tap{domid}.0"):
        has_id = bridge == "br-int" and draw(st.booleans())
        make = draw(st.sampled_from([device, device, dead]))
        row = make(
            name,
            bridge,
            ids | ({"iface-id": wanted.iface_id} if has_id else {}),
        )
        switch.edit(row, tag=draw(st.sampled_from([None, 5])))


def _damage(draw, switch, wanted):
    own = [r for r in switch.rows.records() if wanted.port_id[:11] in r.name]
    if not own:
        return
    row = draw(st.sampled_from(own))
    unmarked = {k: v for k, v in row.external_ids.items() if k != marks.KEY}
    edits = [{"external_ids": unmarked}]
    if isinstance(row, Bridge):
        edits += [{"fail_mode": "secure"}, {"flood_vlans": ()}]
        edits.append({"datapath_type": "netdev"})
    if isinstance(row, Port):
        edits += [{"tag": 9}, {"options": {"peer": "x"}}, {"mtu_request": 68}]
        edits += [{"type": "tap"}, {"external_ids": {marks.KEY: row.mark}}]
    if fields := draw(st.sampled_from([None, *edits])):
        switch.edit(row, **fields)
    else:
        switch.drop(row)
