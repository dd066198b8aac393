# SPDX-License-Identifier: Apache-2.0
"""The public wait, and the plug's own."""

from concurrent import futures
import errno
import queue
import socket
import subprocess

from os_vif import exception
import pytest

from os_vif_xenbridge import exceptions, linux
from os_vif_xenbridge.linux import netlink
from os_vif_xenbridge.linux.privsep import helper
from os_vif_xenbridge.testing import commands, namespaces, ports
from tests.functional.linux import rig

pytestmark = pytest.mark.usefixtures("network")


@pytest.fixture
def waiting(monkeypatch):
    """Start a wait in a thread; `asleep` returns once it waits again."""
    naps = queue.Queue()
    take_event = netlink._take_event

    def spy(events, patience):
        if patience:
            naps.put(patience)
        return take_event(events, patience)

    monkeypatch.setattr(netlink, "_take_event", spy)
    with futures.ThreadPoolExecutor(1) as pool:

        def start(*arguments, **options):
            wait = pool.submit(linux.wait_for_ifindex, *arguments, **options)
            wait.asleep = lambda: naps.get(timeout=30)
            return wait

        yield start


def test_a_device_that_is_there_needs_no_time():
    assert linux.wait_for_ifindex("lo", 0) == 1


def test_a_late_device_wakes_the_wait(waiting):
    wait = waiting("tap7.0", 60)
    # It does not poll: only an event can end a nap this long.
    assert wait.asleep() > 30
    rig.ip("tuntap add tap7.0 mode tap")
    assert wait.result(20) == rig.ifindex("tap7.0")


def test_a_device_replaced_meanwhile_gives_the_live_ifindex(waiting):
    rig.ip("link add brq type bridge")
    rig.ip("tuntap add tap7.0 mode tap")
    first = rig.ifindex("tap7.0")
    wait = waiting("tap7.0", 60, bridge="brq")
    for change in (
        "link del tap7.0",
        "tuntap add tap7.0 mode tap",
        "link set tap7.0 up",
        "link set tap7.0 master brq",
    ):
        wait.asleep()
        assert not wait.done()
        rig.ip(change)
    assert wait.result(20) == rig.ifindex("tap7.0") != first


@pytest.mark.parametrize(
    ("changes", "seen"),
    [
        (0, "absent"),
        (1, r"with ifindex \d+, down"),
        (2, r"with ifindex \d+, on no bridge and not on brq"),
    ],
)
def test_timeout_names_the_device_and_what_was_seen(changes, seen):
    for change in ["tuntap add tap7 mode tap", "link set tap7 up"][:changes]:
        rig.ip(change)
    with pytest.raises(exceptions.TimedOutError, match=f"tap7 .* {seen}$"):
        linux.wait_for_ifindex("tap7", 0.05, bridge="brq")


def test_netlink_alone_is_not_believed():
    """A namespace entered without mounting its sysfs, as in a container."""
    with namespaces.Namespace().entered():
        rig.ip("tuntap add tap7 mode tap")
        with pytest.raises(
            exceptions.TimedOutError, match="None in sysfs but 2 in netlink"
        ):
            linux.wait_for_ifindex("tap7", 0.05)


def test_a_plug_under_another_namespaces_sysfs_leaves_nothing(load_plugin):
    load_plugin()
    with namespaces.Namespace().entered():
        with pytest.raises(exception.PlugException, match="another network"):
            ports.port(1, "linuxbridge").plug()
        assert list(rig.links()) == ["lo"]


def test_a_netlink_error_is_not_absence(monkeypatch):
    # A request of an unknown type draws a real error from the kernel.
    monkeypatch.setattr(netlink, "_RTM_GETLINK", 0x7FFE)
    with pytest.raises(exceptions.UnavailableError, match=r"tap7.*supported"):
        linux.wait_for_ifindex("tap7", 60)


def test_lost_events_only_wake_the_wait():
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW) as control:
        with netlink._open() as events:
            for each in (control, events):
                each.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
                each.bind((0, 1))
            subprocess.run(
                [commands.locate("ip"), "-batch", "-"],
                input="".join(
                    f"link set lo mtu {n}\n" for n in range(2000, 2020)
                ),
                text=True,
                check=True,
            )
            assert netlink._take_event(events, 0)
        with pytest.raises(OSError, match=str(errno.ENOBUFS)):
            control.recv(1)


def meddle_after_each_change(monkeypatch, meddle):
    call = helper.Helper.call

    def call_then_meddle(self, subject, deadline, name, *arguments):
        call(self, subject, deadline, name, *arguments)
        if name == "apply_wiring":
            meddle()

    monkeypatch.setattr(helper.Helper, "call", call_then_meddle)


def test_plug_starts_over_until_its_device_stays(load_plugin, monkeypatch):
    load_plugin()
    port = ports.port(1, "linuxbridge")
    tap = port.vif.vif_name
    changes = [
        f"link del {tap}",
        f"link set {tap} nomaster",
        f"link del {tap}",
    ]
    meddle_after_each_change(
        monkeypatch, lambda: changes and rig.ip(changes.pop())
    )
    port.plug()
    assert changes == []
    found = rig.links()[tap]
    assert (found["master"], found["operstate"]) == ("brq-test", "UP")
    assert found["linkinfo"]["info_slave_data"]["state"] == "forwarding"


def test_plug_gives_up_on_a_device_that_never_stays(hurried, monkeypatch):
    port = ports.port(1, "linuxbridge")
    tap = port.vif.vif_name
    meddle_after_each_change(monkeypatch, lambda: rig.ip(f"link del {tap}"))
    with pytest.raises(exception.PlugException, match=f"{tap}.*is missing"):
        port.plug()
