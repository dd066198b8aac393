# SPDX-License-Identifier: Apache-2.0
"""Without credentials, the host shows which kind of port neutron needs."""

import pathlib

import pytest

from os_vif_xenbridge.testing import commands
from tests.hotplug import networks, toolstack
from tests.hotplug.networks import PORT, QBR
from tests.support import agent

pytestmark = pytest.mark.usefixtures("served")

SHORT = f"{PORT.id}:9000"
HYBRID = SHORT + networks.TO_BRIDGES["hybrid"]


def configure_agent(driver):
    path = pathlib.Path("/etc/neutron/plugins/ml2/openvswitch_agent.ini")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"[securitygroup]\nfirewall_driver = {driver}\n")


def close_group():
    for side in ("in", "out"):
        rule = (
            f"-I FORWARD -m physdev --physdev-{side} tap{PORT.id[:11]} -j DROP"
        )
        commands.run("iptables", *rule.split())


@pytest.mark.parametrize(
    "show_hybrid",
    [agent.add_chains, lambda: configure_agent("iptables_hybrid")],
    ids=["chain", "file"],
)
def test_the_short_line_gets_a_hybrid_port(xl, ovs_net, show_hybrid):
    show_hybrid()
    domain = xl.start(SHORT, PORT.mac)
    ovs_net.wire()
    ovs_net.assert_reaches(domain)
    close_group()
    assert domain.nic.ping(ovs_net.router.address) == 0


@pytest.mark.parametrize(
    ("driver", "line", "right"),
    [
        ("iptables_hybrid", f"{SHORT}:ovs/br-int", HYBRID),
        ("openvswitch", HYBRID, SHORT),
    ],
)
def test_a_line_against_the_evidence_is_refused(xl, ovs, driver, line, right):
    configure_agent(driver)
    before = ovs.configuration()
    with pytest.raises(toolstack.StartError, match=f"bridge={right},"):
        xl.start(line, PORT.mac)
    assert ovs.configuration() == before


@pytest.mark.parametrize(
    "cure", ["repair", f"plug --port {PORT.id} --mac {PORT.mac}", "reboot"]
)
def test_a_plain_port_is_found_and_converted(xl, ovs_net, xenbridge, cure):
    domain = xl.start(SHORT, PORT.mac)
    ovs_net.wire()
    configure_agent("iptables_hybrid")
    close_group()
    assert domain.nic.ping(ovs_net.router.address) == 3
    assert xenbridge.codes() == {"wrong-kind": "error"}
    assert xenbridge.cause("web").startswith("firewall: ")
    assert "security groups do nothing" in xenbridge("status", status=1).stdout

    if cure == "reboot":
        domain.destroy()
        domain = xl.start(SHORT, PORT.mac)
    else:
        xenbridge(*cure.split())

    ovs_net.wire()
    assert domain.nic.ping(ovs_net.router.address) == 0
    assert (xenbridge.codes(), xenbridge.json("show", QBR)["mtu"]) == (
        {},
        9000,
    )
    commands.run("iptables", "-F", "FORWARD")
    ovs_net.assert_reaches(domain)


def test_a_conversion_that_fails_leaves_the_guest_its_port(
    xl, ovs_net, xenbridge
):
    domain = xl.start(SHORT, PORT.mac)
    configure_agent("iptables_hybrid")
    commands.run("ip", "link", "add", QBR, "type", "bridge")

    (row,) = xenbridge.json("repair", status=1)

    assert f"{QBR} should be a Linux bridge" in row["detail"]
    ovs_net.wire()
    ovs_net.assert_reaches(domain)
