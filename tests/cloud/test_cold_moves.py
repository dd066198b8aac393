# SPDX-License-Identifier: Apache-2.0
"""Two Xen hosts with their own disks: a guest migrates, but not live."""

import pytest

from os_vif_xenbridge.testing import commands
from tests.cloud import compute
from tests.cloud.checks import assert_moved_cold
from tests.cloud.controller import openstack

pytestmark = pytest.mark.usefixtures("beta")


def test_live_migration_is_refused_harmlessly(dom0, movable):
    before = movable.boot_id()
    with pytest.raises(commands.RigError, match="No valid host"):
        movable.do("migrate", "--live-migration")
    movable.require("ACTIVE")
    assert "both hosts share" in str(movable.last_action())
    assert (movable.host(), movable.boot_id()) == (dom0.name, before)


def test_migrate_and_confirm(dom0, beta, movable, empty_host):
    movable.do("migrate", status="VERIFY_RESIZE")
    openstack("server", "migration", "confirm", movable.id)
    compute.await_slowly(
        lambda: movable.show()["status"] == "ACTIVE", "the confirm"
    )
    assert_moved_cold(movable, beta, dom0, empty_host)
