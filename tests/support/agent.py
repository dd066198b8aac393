# SPDX-License-Identifier: Apache-2.0
"""Write what neutron's OVS agent writes, one step at a time.

The neutron suite checks the same with the real agent.
"""

from os_vif_xenbridge.testing import commands

CHAIN = "neutron-openvswi-FORWARD"


def take_over(ovs):
    """Become br-int's controller."""
    ovs.vsctl("set-controller", "br-int", f"punix:{ovs.directory}/agent")
    ovs.vsctl("set-fail-mode", "br-int", "secure")
    let_all_pass(ovs)


def let_all_pass(ovs):
    """Its first step, at its own start and after that of ovs-vswitchd."""
    ovs.drop_dead_vlan()
    _add(ovs, "priority=0,actions=normal")


def set_up_firewall(ovs):
    _add(ovs, "table=71,priority=0,actions=drop")


def add_open_firewall(ovs, name):
    """For a port without port security, under the openvswitch firewall."""
    _add(ovs, f"in_port={name},actions=load:1->reg5[],normal")


def add_egress_firewall(ovs, name):
    _add(ovs, f"table=71,in_port={name},actions=normal")
    _add(ovs, f"in_port={name},actions=load:1->reg5[],resubmit(,71)")


def add_ingress_firewall(ovs, mac, vlan):
    match = f"dl_vlan={vlan},dl_dst={mac}"
    _add(ovs, f"{match},actions=load:1->reg5[],normal")


def add_firewall(ovs, name, port, closed_port):
    """Let out only the port's addresses, and let in all but one UDP port."""
    own = f"in_port={name},dl_src={port.mac}"
    for match in (f"ip,nw_src={port.address}", f"arp,arp_spa={port.address}"):
        _add(ovs, f"table=71,{own},{match},actions=normal")
    _add(ovs, f"priority=40000,udp,tp_dst={closed_port},actions=drop")
    _add(ovs, f"in_port={name},actions=load:1->reg5[],resubmit(,71)")
    add_ingress_firewall(ovs, port.mac, 3)


def add_anti_spoofing(ovs, name, mac):
    _add(ovs, f"table=25,in_port={name},dl_src={mac},actions=normal")
    _add(ovs, f"priority=9,in_port={name},actions=resubmit(,25)")


def finish(ovs, name):
    ovs.vsctl("clear", "Interface", name, "other_config")


def add_chains():
    for chain in (CHAIN, "neutron-openvswi-sg-chain"):
        commands.run("iptables", "-N", chain)


def add_rule(device, has_port_security=True):
    target = "RETURN" if has_port_security else "ACCEPT"
    match = "-m", "physdev", "--physdev-in", device, "--physdev-is-bridged"
    commands.run("iptables", "-A", CHAIN, *match, "-j", target)


def add_patch_pair(ovs, near, far, *columns_of_far):
    """Each end is a bridge, a name, and any columns of its Port.

    :param columns_of_far: are of its Interface.
    """
    steps = []
    for (bridge, name, *columns), (_, peer, *_) in (near, far), (far, near):
        steps += ["--", "add-port", bridge, name, *columns, "--", "set"]
        steps += ["Interface", name, "type=patch", f"options:peer={peer}"]
    ovs.vsctl(*steps, *columns_of_far)


def add_trunk_pair(ovs, bridge, kind, port_id, vlan):
    """Join a trunk's bridge to br-int. Return the port on br-int."""
    near, far = (f"{kind}{end}-{port_id[:11]}" for end in "ti")
    add_patch_pair(
        ovs,
        (bridge, near, f"tag={vlan}", "vlan_mode=access"),
        ("br-int", far, "tag=4095"),
        f"external_ids:iface-id={port_id}",
    )
    return far


def _add(ovs, flow):
    ovs.ofctl("add-flow", "br-int", flow)
