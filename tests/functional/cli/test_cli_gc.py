# SPDX-License-Identifier: Apache-2.0
import os
import time

import pytest

from os_vif_xenbridge.testing import commands, ports

KINDS = ("ovs", "hybrid", "linuxbridge")
NOW = ("--min-age", 0)


@pytest.fixture
def save(tmp_path):
    """Save a port list, dated after all that has been plugged so far."""

    def save(*valid):
        # An uplink's time of plugging is in whole seconds.
        time.sleep(1.05 - time.time() % 1)
        path = tmp_path / "ports.txt"
        path.write_text("".join(f"{port.id}\n" for port in valid))
        return path

    return save


def plugged(number, kind="ovs"):
    port = ports.port(number, kind)
    port.plug()
    return port


def test_gc_removes_only_orphans_and_only_when_told(
    xenbridge, ovs, boot, save, unchanged
):
    orphans = [plugged(n, kind) for n, kind in enumerate(KINDS, 1)]
    ovs.vsctl("del-br", orphans[0].bridge)
    stopped = plugged(4)
    running, _ = boot(5)
    gc = ("gc", "--valid-ports", save(stopped, running), *NOW)
    time.sleep(1.05)
    newer_than_the_list, _ = boot(6, "linuxbridge")
    time.sleep(1.05)
    just_plugged = [plugged(n, kind) for n, kind in enumerate(KINDS, 7)]
    ids = [port.id for port in orphans]

    with unchanged():
        assert xenbridge.results(*gc) == dict.fromkeys(ids, "orphan")
        xenbridge(*gc, "--remove", "--dry-run")
    assert xenbridge.results(*gc, "--remove") == dict.fromkeys(ids, "removed")

    host = commands.run("ip", "link") + ovs.vsctl("show")
    assert [port for port in orphans if port.id[:11] in host] == []
    spared = [stopped, running, newer_than_the_list, *just_plugged]
    assert xenbridge.by_port("list").keys() == {port.id for port in spared}


def test_by_default_an_orphan_is_an_hour_older_than_the_list(xenbridge, ovs):
    old, young = plugged(1), plugged(2)
    for port, age in ((old, 3700), (young, 3000)):
        since = f"external_ids:xenbridge-since={int(time.time()) - age}"
        ovs.vsctl("set", "Interface", f"xbu{port.id[:11]}", since)
        ovs.vsctl("set", "Bridge", port.bridge, since)
    piped = f'"ID","Name"\n"{ports.port(3).id}",""\n'
    found = xenbridge.results("gc", "--valid-ports", "-", stdin=piped)
    assert found == {old.id: "orphan"}


def test_gc_refuses_to_guess(xenbridge, boot, save, unchanged):
    plugged(1)
    boot(2)
    anothers = save(boot(3)[0])
    gc = ("gc", "--remove", *NOW)
    with unchanged():
        for arguments, cause in [
            ((), "or --valid-ports"),
            (("--valid-ports", "-"), "names no port"),
            (("--valid-ports", anothers.with_name("x")), os.strerror(2)),
            (("--valid-ports", anothers), f"such as {ports.port(2).id}"),
        ]:
            assert cause in xenbridge.error(*gc, *arguments, status=2)


@pytest.mark.parametrize("has_date", [True, False])
def test_a_port_that_has_lost_its_uplink_keeps_its_age(
    xenbridge, ovs, has_date
):
    port = plugged(1)
    ovs.vsctl("del-port", f"xbu{port.id[:11]}")
    if not has_date:
        # As the first release made the bridge.
        ovs.vsctl(
            "remove", "Bridge", port.bridge, "external_ids", "xenbridge-since"
        )
    gc = "gc", "--valid-ports", "-"
    assert xenbridge.results(*gc, stdin=ports.port(2).id) == {}


@pytest.mark.parametrize("kind", KINDS)
def test_a_new_instance_makes_a_port_young_again(xenbridge, save, kind):
    port = plugged(1, kind)
    gc = "gc", "--valid-ports", save(ports.port(2)), *NOW
    port.plug()
    assert xenbridge.results(*gc) == {port.id: "orphan"}
    ports.port(1, kind, vm=2).plug()
    assert xenbridge.results(*gc) == {}
