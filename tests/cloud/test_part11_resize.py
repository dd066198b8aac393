# SPDX-License-Identifier: Apache-2.0
"""Two Xen hosts with their own disks: a guest is resized, and comes back."""

import pytest

from tests.cloud import compute
from tests.cloud.checks import assert_moved_cold, assert_networked
from tests.cloud.controller import openstack

pytestmark = pytest.mark.usefixtures("beta")


@pytest.fixture(scope="module")
def pv(boot):
    server = boot("pv")
    server.store("kept")
    return server


def test_resize_and_revert(dom0, beta, pv, empty_host):
    openstack("flavor", "create", "larger", "--ram=160", "--disk=2")
    pv.do("resize", "--flavor=larger", status="VERIFY_RESIZE")
    assert pv.host() == beta.name
    assert_networked(pv)
    assert pv.run("cat /sys/block/xvda/size") == str(2**22)
    openstack("server", "resize", "revert", pv.id)
    compute.await_slowly(lambda: pv.host() == dom0.name, "the revert")
    pv.require("ACTIVE")
    assert_moved_cold(pv, dom0, beta, empty_host)
