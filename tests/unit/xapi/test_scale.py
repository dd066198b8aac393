# SPDX-License-Identifier: Apache-2.0
"""The figures in docs/xapi.md. Run with ``-s`` to print them."""

import pathlib
import uuid

from os_vif_xenbridge.testing import ports

PAGE = pathlib.Path(__file__).parents[3] / "docs/xapi.md"
RUNNING_HERE = 20


def crowd(xapi, halted):
    """Return a member with 20 VMs, in a pool with these halted ones too."""
    member = xapi.add_member("here")
    for number in range(RUNNING_HERE + halted):
        port = ports.port(1000 + number)
        vm = xapi.add_vm(f"other-{number:04}", str(uuid.uuid4()))
        network = xapi.add_network(port.bridge)
        xapi.networks[network]["managed"] = False
        xapi.add_vif(vm, network)
        if number < RUNNING_HERE:
            member.dom0.bridges.add(port.bridge)
            xapi.start(vm, member.ref)
    return member


def costs(xapi, halted):
    """Return the calls made and the bytes fetched by each operation."""
    member, found = crowd(xapi, halted), {}
    first, second = ports.port(1), ports.port(2, vm=1)
    absent, untagged = map(ports.port, (3, 4))

    def measure(label, operation, port):
        calls, sent = len(xapi.calls), xapi.bytes_sent
        operation(port)
        found[label] = len(xapi.calls) - calls, xapi.bytes_sent - sent

    member.unplug(first)  # Logs in.
    vm = xapi.add_instance(first)
    measure("Plug, VM halted", member.plug, first)
    xapi.start(vm, member.ref)
    measure("Plug again", member.plug, first)
    measure("Hot-plug", member.plug, second)
    measure("Hot-unplug", member.unplug, second)
    measure("Check of a member with one port", member.snapshot, first)
    measure("Plug, no VM yet", member.plug, absent)
    xapi.add_vm(untagged.instance.name)
    measure("First plug of a VM that is found by name", member.plug, untagged)
    assert len(xapi.vifs) == RUNNING_HERE + halted + 2
    return found


def test_a_hundredfold_pool_costs_no_more(new_pool):
    small, large = costs(new_pool(), 0), costs(new_pool(), 2000)
    rows = [
        f"| {label} | {calls} | {size / 1000:.0f} |"
        for label, (calls, size) in large.items()
    ]
    print("", *rows, sep="\n")
    assert large == small
    assert "\n".join(rows) in PAGE.read_text()
