# SPDX-License-Identifier: Apache-2.0
"""A caller of the plugin gets one more thread, which it can do without."""

import errno
import socket
import threading

from os_vif_xenbridge.testing import ports


def test_it_is_one_thread(ovs, plugin):
    before = set(threading.enumerate())
    for number in (1, 2):
        ports.port(number).plug()
    new = set(threading.enumerate()) - before
    assert [thread.name for thread in new] == ["xenbridge-reconciler"]


def test_a_plug_needs_no_netlink_socket(ovs, port, monkeypatch):
    class Restricted(socket.socket):
        def __init__(self, family=socket.AF_INET, *rest, **options):
            if family == socket.AF_NETLINK:
                raise OSError(errno.EAFNOSUPPORT, "not supported")
            super().__init__(family, *rest, **options)

    monkeypatch.setattr(socket, "socket", Restricted)
    port.plug()
    assert len(ovs.carriers(port.id)) == 1


def test_or_a_new_thread(ovs, port, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        port.plug()
    assert len(ovs.carriers(port.id)) == 1
