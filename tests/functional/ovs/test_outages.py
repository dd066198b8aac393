# SPDX-License-Identifier: Apache-2.0
"""Dead and frozen daemons: a clear error in time, then business as usual."""

import threading

import pytest

from os_vif_xenbridge.exceptions import TimedOutError
from os_vif_xenbridge.testing import commands, ports

TIMEOUT = 2
IN_TIME = TIMEOUT + 1


@pytest.fixture
def hasty(plugin):
    """Load the plugin with a short timeout."""
    plugin(timeout=TIMEOUT)


@pytest.mark.parametrize("state", ["dead", "frozen"])
@pytest.mark.parametrize("connected", [False, True], ids=["cold", "warm"])
def test_ovsdb_server(ovs, port, hasty, fails, state, connected):
    """Bugs 1929446, 1627106 and 1895727."""
    if connected:
        port.unplug()
    before = ovs.configuration()
    with getattr(ovs.server, state)():
        for call in (port.plug, port.unplug):
            with fails(TimedOutError, f"server at {ovs.connection}", IN_TIME):
                call()
    ovs.await_vswitchd()
    assert ovs.configuration() == before
    port.plug()
    assert port.bridge in ovs.bridges()


def test_a_replug_does_not_trust_old_rows(ovs, port, hasty, fails):
    port.plug()
    with ovs.server.frozen(), fails(TimedOutError, "does not answer", IN_TIME):
        port.plug()


@pytest.mark.parametrize("state", ["dead", "frozen"])
def test_ovs_vswitchd(ovs, port, nic, router, hasty, fails, state):
    """Bugs 1604816 and 2155883."""
    nic.attach(ovs, "br-int", {"iface-id": port.id})
    ovs.tag(nic.tap.name, 3)
    before = ovs.configuration()
    with getattr(ovs.vswitchd, state)():
        with fails(TimedOutError, f"{port.id}.*ovs-vswitchd", IN_TIME):
            port.plug()
        assert ovs.configuration() == before
    ovs.await_vswitchd()
    assert nic.ping(router.address) == 3
    port.plug()
    ovs.bind(port.id, 3)
    assert nic.ping(router.address) == 3


def test_a_failed_mend_keeps_the_running_guest(
    ovs, port, running, hasty, fails
):
    ovs.vsctl("del-port", *ovs.carriers(port.id))
    before = ovs.configuration()
    with ovs.vswitchd.frozen():
        with fails(TimedOutError, "ovs-vswitchd", IN_TIME):
            port.plug()
        assert ovs.configuration() == before


def test_a_failed_plug_keeps_a_guest_that_joined_meanwhile(
    ovs, port, nic, hasty, fails
):
    def join():
        commands.wait_until(lambda: port.bridge in ovs.bridges(), "the bridge")
        ovs.vsctl("--no-wait", "add-port", port.bridge, nic.vif.name)

    joining = threading.Thread(target=join)
    with ovs.vswitchd.frozen(), fails(TimedOutError, "ovs-vswitchd", IN_TIME):
        joining.start()
        port.plug()
    joining.join()
    assert nic.vif.name in ovs.ports(port.bridge)


def test_an_unconfirmed_unplug_is_finished_by_the_next(
    ovs, port, hasty, fails, unchanged
):
    with unchanged():
        port.plug()
        with ovs.vswitchd.frozen():
            for _ in range(2):
                with fails(TimedOutError, "ovs-vswitchd", IN_TIME):
                    port.unplug()
        port.unplug()


def take_name_at_the_last_moment(proxy, name):
    """Make a device after the plug has looked, but before it commits."""

    def take():
        proxy.before_transaction = lambda: None
        commands.run("ip", "link", "add", name, "type", "bridge")

    proxy.before_transaction = take


def test_a_port_without_an_ofport_quotes_ovs(ovs, plugin, proxy, port, fails):
    plugin(ovsdb_connection=proxy.connection, timeout=TIMEOUT)
    before = ovs.configuration()
    take_name_at_the_last_moment(proxy, port.bridge)
    with fails(TimedOutError, f"{port.bridge}.*ofport.*could not", IN_TIME):
        port.plug()
    assert ovs.configuration() == before


def test_a_brief_lack_of_an_ofport_is_waited_out(ovs, proxy, port):
    def free_the_name():
        commands.wait_until(
            lambda: ovs.vsctl("find", "Interface", "ofport=-1"), "the clash"
        )
        commands.run("ip", "link", "delete", port.bridge)

    freeing = threading.Thread(target=free_the_name)
    take_name_at_the_last_moment(proxy, port.bridge)
    freeing.start()
    port.plug()
    freeing.join()
    assert ovs.row("Interface", port.bridge)["ofport"] == 65534


def test_a_reply_lost_after_the_commit(ovs, proxy, port, unchanged):
    with unchanged():
        proxy.lose_next_reply = True
        port.plug()
        assert len(ovs.carriers(port.id)) == 1
        proxy.lose_next_reply = True
        port.unplug()
    assert (proxy.transactions, proxy.connections) == (2, 3)


def test_a_plug_rides_out_a_restart(ovs, port):
    ports.port(2).plug()
    ovs.server.kill()
    restart = threading.Timer(0.5, ovs.server.start)
    restart.start()
    port.plug()
    restart.join()
    assert ovs.row("Interface", port.bridge)["ofport"] == 65534


def test_no_device_outlives_an_unplug_that_vswitchd_missed(
    ovs, plugin, port, fails, unchanged
):
    with unchanged():
        port.plug()
        plugin(timeout=1)
        with ovs.vswitchd.dead(), fails(TimedOutError, "ovs-vswitchd"):
            port.unplug()
        plugin()
        port.unplug()
