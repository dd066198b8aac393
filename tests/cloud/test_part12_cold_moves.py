# SPDX-License-Identifier: Apache-2.0
"""Two Xen hosts with their own disks: a guest migrates, but not live."""

import pytest

from os_vif_xenbridge.testing import commands
from tests.cloud import compute
from tests.cloud.checks import assert_moved_cold
from tests.cloud.controller import openstack

pytestmark = pytest.mark.usefixtures("beta")


@pytest.fixture(scope="module")
def pv(boot):
    server = boot("pv")
    server.store("kept")
    return server


def test_live_migration_is_refused_harmlessly(dom0, pv):
    before = pv.boot_id()
    with pytest.raises(commands.RigError, match="No valid host"):
        pv.do("migrate", "--live-migration")
    pv.require("ACTIVE")
    assert "both hosts share" in str(pv.last_action())
    assert (pv.host(), pv.boot_id()) == (dom0.name, before)


def test_migrate_and_confirm(dom0, beta, pv, empty_host):
    pv.do("migrate", status="VERIFY_RESIZE")
    openstack("server", "migration", "confirm", pv.id)
    compute.await_slowly(
        lambda: pv.show()["status"] == "ACTIVE", "the confirm"
    )
    assert_moved_cold(pv, beta, dom0, empty_host)
