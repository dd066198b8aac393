# SPDX-License-Identifier: Apache-2.0
"""A guest without PV drivers reboots, on request and by itself."""

from tests.cloud import compute
from tests.cloud.checks import assert_boots_again


def test_soft_reboot(dom0, emulated):
    (port,) = emulated.ports
    revision = port.show()["revision_number"]
    assert_boots_again(emulated, lambda: emulated.do("reboot", "--soft"))
    assert "soft rebooted successfully" in dom0.nova_log()
    assert port.show()["revision_number"] == revision


def test_reboot_from_inside_keeps_the_mtu_without_nova_or_daemon(
    dom0, emulated
):
    def reboot():
        emulated.run("(sleep 1; reboot -f) >/dev/null 2>&1 </dev/null &")
        (port,) = emulated.ports
        compute.await_slowly(lambda: not port.answers(), "the guest to go")

    dom0.run("systemctl", "stop", "xenbridge")
    with dom0.without_nova_compute():
        assert_boots_again(emulated, reboot)
    dom0.run("systemctl", "start", "xenbridge")
    emulated.require("ACTIVE")
