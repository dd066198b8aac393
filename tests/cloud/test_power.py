# SPDX-License-Identifier: Apache-2.0
"""A guest without PV drivers: pause, refusals and rebuild, in this order."""

import pytest

from os_vif_xenbridge.testing import commands
from tests.cloud import compute, tenants
from tests.cloud.checks import (
    assert_boots_again,
    assert_networked,
    assert_refused,
)
from tests.cloud.controller import get, openstack


@pytest.fixture(scope="module")
def uefi(files, catalogue):
    tenants.image("uefi", files / "image/pv.img", "hw_firmware_type=uefi")


def test_console_log_is_bounded_even_if_root_owns_it(dom0, emulated):
    # Under emulation, the guest itself would take too long to write so much.
    log = f"/var/lib/nova/instances/{emulated.id}/console.log"
    dom0.run("chown", "root:root", log)
    dom0.run("sh", "-c", f"(seq 700000; echo newest) >>{log}")
    compute.await_slowly(
        lambda: int(dom0.run("stat", "--format=%b", log)) * 512 <= 2 * 2**20,
        "the log to shrink",
    )
    shown = openstack("console", "log", "show", emulated.id)
    assert "700000\nnewest" in shown


def test_pause(emulated):
    emulated.do("pause", status="PAUSED")
    assert not emulated.ports[0].answers()
    emulated.do("unpause")
    assert_networked(emulated)


def test_image_that_asks_for_uefi_is_refused_by_name(dom0, boot, uefi):
    before = dom0.holdings()
    with pytest.raises(commands.RigError, match="hw_firmware_type=uefi"):
        boot("uefi")
    assert dom0.holdings() == before


def test_refused_rebuild_and_rescue_leave_the_guest_alone(
    dom0, emulated, uefi
):
    def belongings():
        held = get("placement", f"/allocations/{emulated.id}")["allocations"]
        resources = [each["resources"] for each in held.values()]
        image = emulated.show()["image"]
        return emulated.boot_id(), image, resources, dom0.holdings()

    before = belongings()
    for verb in ("rebuild", "rescue"):
        assert_refused(emulated, [verb, "--image=uefi"], "firmware_type=uefi")
    assert belongings() == before


def test_hard_reboot(emulated):
    assert_boots_again(emulated, lambda: emulated.do("reboot", "--hard"))


def test_rebuild_with_another_card(files, emulated):
    tenants.image(
        *("e1000", files / "image/emulated.img", "hw_disk_bus=scsi"),
        *("hw_vif_model=e1000", "hw_pointer_model=usbtablet"),
    )
    assert_boots_again(
        emulated, lambda: emulated.do("rebuild", "--image=e1000")
    )
    assert emulated.driver(emulated.ports[0]) == "e1000"
