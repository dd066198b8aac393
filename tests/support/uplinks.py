# SPDX-License-Identifier: Apache-2.0
"""Set limits and mirrors on an uplink, and see what neutron sees of it."""

import contextlib

from os_vif_xenbridge.testing import commands, guests


def name(port):
    return f"xbu{port.id[:11]}"


def identity(ovs, port):
    """Return all by which neutron's agent knows the uplink."""
    return ovs.vsctl(
        *("get", "Port", name(port), "_uuid", "tag"),
        *("--", "get", "Interface", name(port), "_uuid", "ofport"),
    )


def is_veth(ovs, port):
    return ovs.vsctl("get", "Interface", name(port), "type") == '""'


def await_veth(ovs, port):
    commands.wait_until(lambda: is_veth(ovs, port), "a veth link", 60)
    ovs.await_vswitchd()


def limit_ingress(ovs, port, megabits):
    """Write the rows that neutron's agent does."""
    rate = f"other_config:max-rate={megabits * 10**6}"
    ovs.vsctl(
        *("set", "Port", name(port), "qos=@qos"),
        *("--", "--id=@qos", "create", "QoS", "type=linux-htb", rate),
        *("queues:0=@queue", "--", "--id=@queue", "create", "Queue", rate),
    )


def limit_egress(ovs, port):
    ovs.vsctl("set", "Interface", name(port), "ingress_policing_rate=2000")


@contextlib.contextmanager
def mirror(ovs, port, *selection):
    """Mirror an uplink of br-int, and yield the device that gets the copy."""
    sensor = guests.Device("sensor", "02:00:00:00:5e:01")
    sensor.attach(ovs, "br-int")
    ovs.vsctl(
        *("--id=@in", "get", "Port", name(port)),
        *("--", "--id=@out", "get", "Port", sensor.name),
        *("--", "--id=@m", "create", "Mirror", "name=m", "output_port=@out"),
        *(selection or ("select_src_port=@in", "select_dst_port=@in")),
        *("--", "add", "Bridge", "br-int", "mirrors", "@m"),
    )
    try:
        yield sensor
    finally:
        ovs.vsctl("clear", "Bridge", "br-int", "mirrors")
        ovs.vsctl("del-port", sensor.name)
        sensor.vanish()


def is_gate_open(ovs, port):
    return ovs.vsctl("get", "Port", f"xbi{port.id[:11]}", "trunks") == "[]"


def await_gate(ovs, port, is_open):
    commands.wait_until(
        lambda: is_gate_open(ovs, port) == is_open, "the gate to change", 60
    )
