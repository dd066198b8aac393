# SPDX-License-Identifier: Apache-2.0
import subprocess
import sysconfig

import pytest

from os_vif_xenbridge.testing import ports


def test_list_has_a_row_for_each_nic(xenbridge, ovs, boot):
    running, nic = boot(1)
    nic.load_pv_drivers()
    hybrid, _ = boot(2, "hybrid")
    bridged, _ = boot(3, "linuxbridge")
    stopped, broken = ports.port(4), ports.port(5)
    stopped.plug()
    broken.plug()
    ovs.vsctl("del-port", f"xbi{broken.id[:11]}")

    def row(port, devices, vlan, state):
        return port.id, {
            "port": port.id,
            "instance": port.instance.uuid,
            "name": port.instance.name,
            "bridge": port.bridge,
            "devices": devices,
            "vlan": vlan,
            "state": state,
        }

    expected = dict(
        [
            row(running, ["vif1.0"], 3, "active"),
            row(hybrid, ["tap2.0", "vif2.0"], 3, "active"),
            row(bridged, ["tap3.0", "vif3.0"], None, "active"),
            row(stopped, [], 4095, "idle"),
            row(broken, [], 4095, "faulty"),
        ]
    )
    assert xenbridge.by_port("list") == expected
    ids = xenbridge("list", "-f", "value", "-c", "port").stdout
    assert ids.splitlines() == sorted(expected)


def test_show_finds_a_port_and_draws_its_path(xenbridge, boot):
    port, _ = boot(1, "hybrid", port_id="aaaa1111-0000-4000-8000-" + "0" * 12)
    ports.port(2, port_id="aaaa2222-0000-4000-8000-" + "0" * 12).plug()
    own = ("xbr", "xbi", "tap", "qbr", "qvb", "qvo")
    path = [*(prefix + port.id[:11] for prefix in own), "br-int"]

    assert xenbridge.json("show", "AAAA1")["path"] == path
    table = xenbridge("show", path[-2]).stdout
    drawing = table[table.index("| path") :]
    places = [drawing.index(name) for name in ["vif1.0", *path]]
    assert places == sorted(places)
    assert f"{path[-2]}, VLAN 3" in drawing
    assert "fits 2 ports" in xenbridge.error("show", "aaaa", status=2)
    assert "no guest or port" in xenbridge.error("show", "br-int", status=2)


def states(xenbridge, *arguments, status=0):
    rows = xenbridge.json("status", *arguments, status=status)
    return {row["part"]: row["state"] for row in rows}


@pytest.mark.parametrize("driver", ["XenDriver", "LibvirtDriver"])
def test_status_of_a_host_that_is_ready(xenbridge, ovs, driver):
    xenbridge.configure(
        f"[DEFAULT]\ncompute_driver = xenbridge.{driver}\n",
        ovsdb_connection=ovs.connection,
    )
    assert states(xenbridge) == {
        "ovsdb": "ok",
        "ovs-vswitchd": "ok",
        "integration-bridge": "ok",
        "privsep": "ok",
        "xapi": "unused",
        "neutron": "unused",
        "hotplug": "unused",
        "daemon": "unused",
        "nova": "ok",
    }


def test_status_reports_every_fault_at_once(xenbridge, ovs, tmp_path):
    xenbridge.configure(
        "[DEFAULT]\ncompute_driver = libvirt.LibvirtDriver\n"
        "[os_vif_xenbridge_privileged]\nhelper_command = false\n",
        ovsdb_connection=ovs.connection,
        link_type="veth",
        xenapi_url=f"unix:{tmp_path}/nobody",
        timeout=2,
    )
    with ovs.vswitchd.dead():
        found = states(xenbridge, "--bridge", "br-none", status=1)
    assert found == {
        "ovsdb": "ok",
        "ovs-vswitchd": "failed",
        "integration-bridge": "failed",
        "privsep": "failed",
        "xapi": "failed",
        "neutron": "unused",
        "hotplug": "unused",
        "daemon": "unused",
        "nova": "warning",
    }


def test_without_ovsdb_nothing_passes_for_healthy(xenbridge, ovs):
    xenbridge.configure(ovsdb_connection=ovs.connection, timeout=0.3)
    with ovs.server.dead():
        assert ovs.connection in xenbridge.error("check", status=3)
        found = states(xenbridge, status=1)
    assert (found["ovsdb"], found["ovs-vswitchd"]) == ("failed", "unknown")


def test_a_helper_that_starts_too_late_adds_nothing_to_the_json(
    xenbridge, ovs
):
    helper = f"{sysconfig.get_path('scripts')}/privsep-helper"
    xenbridge.configure(
        "[os_vif_xenbridge_privileged]\n"
        f"""helper_command = sh -c 'sleep 3; exec {helper} "\\$@"' late\n""",
        ovsdb_connection=ovs.connection,
        timeout=1.5,
    )
    assert states(xenbridge)["privsep"] == "warning"


def test_a_reader_that_hangs_up_causes_no_error(xenbridge):
    ports.port().plug()
    with subprocess.Popen(
        [*xenbridge.argv, "list"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
