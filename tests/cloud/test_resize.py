# SPDX-License-Identifier: Apache-2.0
"""Two Xen hosts with their own disks: a guest is resized, and comes back."""

import pytest

from tests.cloud import compute
from tests.cloud.checks import assert_moved_cold, assert_networked
from tests.cloud.controller import openstack

pytestmark = pytest.mark.usefixtures("beta")


def test_resize_and_revert(dom0, beta, movable, empty_host):
    openstack("flavor", "create", "larger", "--ram=160", "--disk=2")
    movable.do("resize", "--flavor=larger", status="VERIFY_RESIZE")
    assert movable.host() == beta.name
    assert_networked(movable)
    assert movable.run("cat /sys/block/xvda/size") == str(2**22)
    openstack("server", "resize", "revert", movable.id)
    compute.await_slowly(lambda: movable.host() == dom0.name, "the revert")
    movable.require("ACTIVE")
    assert_moved_cold(movable, dom0, beta, empty_host)
