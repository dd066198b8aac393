# SPDX-License-Identifier: Apache-2.0
"""Two Xen hosts that share the instances' directory."""

import pytest

from tests.cloud import compute
from tests.cloud.checks import (
    assert_is_filtered,
    assert_networked,
    connection_kept,
)
from tests.cloud.controller import get

pytestmark = pytest.mark.usefixtures("beta")


@pytest.fixture(scope="module")
def pv(shared_storage, boot):
    return boot("pv")


def live_migrate(server):
    """Return the migration's last status."""

    def has_ended():
        moves = get("compute", "/os-migrations")["migrations"]
        status = max(moves, key=lambda move: move["id"])["status"]
        return status in ("completed", "error", "failed") and status

    server.do("migrate", "--live-migration")
    return compute.await_slowly(has_ended, "the migration to end")


def test_a_failure_leaves_the_guest_running_on_the_source(
    dom0, beta, pv, empty_host
):
    before = pv.boot_id()
    # The new domain then fails after the last byte of memory.
    script = "/etc/xen/scripts/vif-xenbridge"
    beta.run("chmod", "a-x", script)
    try:
        assert live_migrate(pv) == "failed"
    finally:
        beta.run("chmod", "a+x", script)
    assert pv.host() == dom0.name
    assert_networked(pv)
    assert pv.boot_id() == before
    pv.ports[0].await_status("ACTIVE")
    compute.await_slowly(lambda: not beta.carriers(pv.ports[0]), "a clean-up")
    assert beta.holdings() | {"files": []} == empty_host


@pytest.mark.parametrize("way", ["there", "back"])
def test_an_open_connection_survives(dom0, beta, pv, empty_host, way):
    source, destination = (dom0, beta) if way == "there" else (beta, dom0)
    pv.store(way)
    with connection_kept(pv):
        assert live_migrate(pv) == "completed"
    assert pv.host() == destination.name
    assert_networked(pv)
    assert pv.stored() == way
    pv.ports[0].await_status("ACTIVE")
    assert_is_filtered(pv)
    assert source.holdings() | {"files": []} == empty_host
    assert destination.xenbridge("check") == (0, [])
