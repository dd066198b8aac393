# SPDX-License-Identifier: Apache-2.0
"""The figures in docs/xcp-ng.md. Run with ``-s`` to print them."""

import uuid

from os_vif_xenbridge.testing import ports

VMS_PER_MEMBER = 20
# No query can match a nova_uuid, so XAPI cannot filter for these.
UNFILTERED = ("no VM yet, half halted", "VM without nova_uuid")


def crowd(xapi, size):
    """Fill members with running VMs, each with a network and a VIF."""
    members = [
        xapi.add_member(f"member{number}")
        for number in range(size // VMS_PER_MEMBER)
    ]
    for number in range(size):
        vm = xapi.add_vm(f"other-{number:04}", str(uuid.uuid4()))
        xapi.add_vif(vm, xapi.add_network())
        xapi.start(vm, members[number // VMS_PER_MEMBER].ref)
    return members[0]


def costs(xapi, size):
    """Return the calls made and the bytes fetched by each operation."""
    member, found = crowd(xapi, size), {}
    first, second = ports.port(1), ports.port(2, vm=1)
    absent, renamed, untagged = map(ports.port, (3, 4, 5))

    def measure(label, operation, port):
        calls, sent = len(xapi.calls), xapi.bytes_sent
        operation(port)
        found[label] = len(xapi.calls) - calls, xapi.bytes_sent - sent

    member.unplug(first)  # Logs in.
    vm = xapi.add_instance(first)
    measure("VM halted", member.plug, first)
    xapi.start(vm, member.ref)
    measure("plug again", member.plug, first)
    measure("hot-plug", member.plug, second)
    measure("hot-unplug", member.unplug, second)
    measure("no VM yet", member.plug, absent)
    xapi.add_vm("renamed", renamed.instance.uuid)
    measure("VM renamed", member.plug, renamed)
    xapi.add_vm(untagged.instance.name)
    measure("VM without nova_uuid", member.plug, untagged)
    measure("the same again", member.plug, untagged)
    for other in xapi.vms.having(is_control_domain=False)[:size:2]:
        xapi.shut_down(other)
    measure("no VM yet, half halted", member.plug, ports.port(6))
    assert len(xapi.vifs) == size + 3
    return found


def test_a_hundredfold_pool_costs_no_more(new_pool):
    small, large = costs(new_pool(), 20), costs(new_pool(), 2000)
    for label, (calls, size) in small.items():
        print(f"{label:22} 20 VMs: {calls, size}, 2000 VMs: {large[label]}")
        assert large[label][0] == calls <= 14
        if label not in UNFILTERED:
            # Only the domid is longer.
            assert large[label][1] <= size + 10
