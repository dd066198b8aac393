# SPDX-License-Identifier: Apache-2.0
"""Which ports XAPI's events name."""


def test_a_start_and_a_copy_name_the_vms_port(xapi, here, vm, port):
    here.plug(port)
    changed_ports = here.host.xapi_events()
    assert changed_ports(1) == {port.id}

    xapi.add_network("another")
    assert changed_ports(0.1) == set()

    xapi.clone(vm, "copy")
    assert changed_ports(5) == {port.id}

    xapi.start(vm, here.ref)
    assert changed_ports(5) == {port.id}
