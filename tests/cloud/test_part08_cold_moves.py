# SPDX-License-Identifier: Apache-2.0
"""Two Xen hosts with their own disks: resize and migrate, in this order."""

import pytest

from os_vif_xenbridge.testing import commands
from tests.cloud import compute
from tests.cloud.checks import assert_is_filtered, assert_networked
from tests.cloud.controller import openstack


@pytest.fixture(scope="module")
def pv(boot, beta):
    server = boot("pv")
    server.store("kept")
    return server


def assert_moved(server, host, left, empty_host):
    assert server.host() == host.name
    assert_networked(server)
    assert server.stored() == "kept"
    assert_is_filtered(server)
    compute.await_slowly(lambda: left.holdings() == empty_host, "a clean-up")


def test_live_migration_is_refused_harmlessly(dom0, pv):
    before = pv.boot_id()
    with pytest.raises(commands.RigError, match="No valid host"):
        pv.do("migrate", "--live-migration")
    pv.require("ACTIVE")
    assert "both hosts share" in str(pv.last_action())
    assert (pv.host(), pv.boot_id()) == (dom0.name, before)


def test_resize_and_revert(dom0, beta, pv, empty_host):
    openstack("flavor", "create", "larger", "--ram=160", "--disk=2")
    pv.do("resize", "--flavor=larger", status="VERIFY_RESIZE")
    assert pv.host() == beta.name
    assert_networked(pv)
    assert pv.run("cat /sys/block/xvda/size") == str(2**22)
    openstack("server", "resize", "revert", pv.id)
    compute.await_slowly(lambda: pv.host() == dom0.name, "the revert")
    pv.require("ACTIVE")
    assert_moved(pv, dom0, beta, empty_host)


def test_migrate_and_confirm(dom0, beta, pv, empty_host):
    pv.do("migrate", status="VERIFY_RESIZE")
    openstack("server", "migration", "confirm", pv.id)
    compute.await_slowly(
        lambda: pv.show()["status"] == "ACTIVE", "the confirm"
    )
    assert_moved(pv, beta, dom0, empty_host)
