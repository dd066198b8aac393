# SPDX-License-Identifier: Apache-2.0
"""What an operator or another tool might do to a port's wiring."""

from os_vif_xenbridge.testing import commands

# {br} is the interim bridge, {in} and {up} the ends of the link in Open
# vSwitch, and {out} the outer end of the veth.
_TO_ANY_UPLINK = (
    "vsctl del-port {up}",
    "vsctl remove Interface {up} external_ids iface-id",
    "vsctl remove Interface {up} external_ids xenbridge",
)
_TO_OVS_BRIDGE = (
    "vsctl del-port {in}",
    "vsctl set Port {in} tag=7",
    "vsctl set-fail-mode {br} secure",
    "ip link set {br} up",
)
_TO_PATCH = ("vsctl set Interface {in} options:peer=nowhere",)
_TO_VETH = (
    "ip link delete {in}",
    "ip link set {in} down",
    "ip link set {out} mtu 1000",
)
_TO_LINUX_BRIDGE = (
    "ip link set {br} down",
    "ip link set {in} nomaster",
    "ip link set {out} nomaster",
)
_TO_HYBRID_LEG = ("ip link delete {up}", "ip link delete qbr{id}")


def possible_on(stage):
    groups = (
        (stage.uses_ovs, _TO_ANY_UPLINK),
        (stage.kind == "ovs", _TO_OVS_BRIDGE),
        (stage.kind != "ovs", _TO_LINUX_BRIDGE),
        (stage.kind == "hybrid", _TO_HYBRID_LEG),
        (True, _TO_VETH if stage.uses_netlink else _TO_PATCH),
    )
    return [each for applies, group in groups if applies for each in group]


def inflict(stage, seat, command):
    short = seat.port.id[:11]
    prefixes = {
        "id": "",
        "br": "xbr",
        "in": "xbi",
        "up": "qvo" if stage.kind == "hybrid" else "xbu",
        "out": "xbu" if stage.kind == "ovs" else "tap",
    }
    names = {key: prefix + short for key, prefix in prefixes.items()}
    program, *arguments = command.format_map(names).split()
    if program == "vsctl":
        program = "ovs-vsctl"
        arguments.insert(0, f"--db={stage.ovs.connection}")
    commands.run(program, *arguments)
