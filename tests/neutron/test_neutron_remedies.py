# SPDX-License-Identifier: Apache-2.0
"""Break a running guest's port, and run the remedy that is printed."""

import re
import shlex

import pytest

from os_vif_xenbridge.testing import commands
from tests.support import traffic

OTHER_ADDRESS = "192.0.2.250"
ASK = ["--from-neutron"]


def disabled(net, port, nic):
    port.update(admin_state_up=False)


def bound_elsewhere(net, port, nic):
    port.update(**{"binding:host_id": "other"})


def device_down(net, port, nic):
    commands.run("ip", "link", "set", nic.tap.name, "down")


def another_address(net, port, nic):
    nic.tap.disuse()
    nic.tap.use(OTHER_ADDRESS)
    assert nic.ping(net.peer.address) == 0


def run_remedy(xenbridge, text, **blanks):
    """Run the first command that a message names."""
    line = re.search(r"run '(.*?)'", text)[1]
    for blank, value in blanks.items():
        line = line.replace(blank, value)
    program, *arguments = shlex.split(line)
    if program == "xenbridge":
        xenbridge(*arguments)
    elif program == "openstack":
        endpoint = "--os-endpoint=http://127.0.0.1:9696"
        commands.run(program, endpoint, *arguments)
    else:
        commands.run(program, *arguments)


@pytest.mark.parametrize(
    ("fault", "flags"),
    [
        (bound_elsewhere, ASK),
        *(
            pytest.param(*case, marks=pytest.mark.soak)
            for case in (
                (disabled, ASK),
                (disabled, []),
                (device_down, ASK),
                (another_address, ASK),
            )
        ),
    ],
)
def test_the_remedy_of_why(net, xenbridge, fault, flags):
    port = net.port()
    nic = net.boot(port)
    fault(net, port, nic)
    if fault is disabled:
        net.await_agent()
    cause = xenbridge.cause(port.id, *flags)
    run_remedy(xenbridge, cause, HOST="dom0", IP=OTHER_ADDRESS, MAC=port.mac)
    net.await_active(port)
    traffic.await_ping(nic, net.peer)
    xenbridge.why(port.id, "--from-neutron", status=0)
