# SPDX-License-Identifier: Apache-2.0
"""One line for each change, and none in nova's own logs."""

import os
import re

import os_vif.exception
import pytest

from os_vif_xenbridge.testing import commands, guests, ports

LINE = r"(\w+) port (\S+) of instance (\S+) in \d+\.\d+ s: (.*)"


def test_each_change_is_one_line_of_the_log_file(xenbridge, ovs, tmp_path):
    log = tmp_path / "xenbridge.log"
    port = ports.port()
    ids = {"iface-id": port.id, "vm-uuid": port.instance.uuid}
    guests.XenNic(1, port.mac, None).attach(ovs, "br-int", ids)

    assert xenbridge("--log-file", log, "adopt").stderr == ""
    ovs.bind(port.id, 3)
    for verb in ("repair", "unplug --force", "unplug"):
        assert (
            xenbridge("--log-file", log, *verb.split(), port.id).stderr == ""
        )

    moved, unplugged = re.findall(LINE, log.read_text())
    assert moved[:3] == ("Plugged", port.id, port.instance.uuid)
    assert f"moved port vif1.0 from br-int to {port.bridge}" in moved[3]
    assert unplugged[:3] == ("Unplugged", port.id, port.instance.uuid)
    assert f"removed bridge {port.bridge}" in unplugged[3]


@pytest.mark.parametrize("kind", ["ovs", "hybrid", "linuxbridge"])
def test_the_plugin_logs_only_what_changes_something(plugin, caplog, kind):
    caplog.set_level("INFO", "os_vif_xenbridge")
    port = ports.port(1, kind)
    for call in (port.plug, port.plug, port.unplug, port.unplug):
        call()
    plugged, unplugged = re.findall(LINE, caplog.text)
    assert re.search(rf"added \w+ {port.bridge}", plugged[3])
    assert re.search(rf"removed \w+ {port.bridge}", unplugged[3])


def test_debug_shows_each_change_before_it_is_applied(xenbridge, ovs):
    port = ports.port()
    options = {"ovsdb_connection": ovs.connection}
    debug = "[DEFAULT]\ndebug = true\n"
    plug = "plug", "--port", port.id, "--mac", port.mac, "--hotplug"

    xenbridge.configure(debug, timeout=4, **options)
    with ovs.vswitchd.frozen():
        failed = xenbridge(*plug, status=3).stderr
    xenbridge.configure(debug, link_type="veth", **options)
    succeeded = xenbridge(*plug).stderr

    for part, change, log in (
        ("LINUX", "device xbu", succeeded),
        ("OVS", "bridge xbr", failed),
    ):
        start = f"Port {port.id}: {part} back end:"
        assert re.search(rf"{start} applying at [\d.]+ s: added {change}", log)
        assert re.search(rf"{start} took [\d.]+ s", succeeded)


def test_a_lost_and_a_regained_connection_are_logged_once(ovs, plugin, caplog):
    caplog.set_level("INFO", "os_vif_xenbridge.ovs")
    plugin(timeout=2)
    port = ports.port()
    port.plug()
    with ovs.server.dead():
        commands.wait_until(lambda: "Lost" in caplog.text, "a warning")
        with pytest.raises(os_vif.exception.PlugException):
            port.plug()
    ovs.await_vswitchd()
    port.plug()
    port.plug()
    assert caplog.text.count("Lost the connection to OVSDB") == 1
    assert caplog.text.count("Connected again") == 1


@pytest.mark.parametrize("option", ["log_dir = {}", "log_file = {}/nova.log"])
def test_nothing_is_written_where_nova_logs(bare_xenbridge, tmp_path, option):
    nova_logs = tmp_path / "log"
    nova_logs.mkdir()
    bare_xenbridge.configure(f"[DEFAULT]\n{option.format(nova_logs)}\n")
    parts = {row["part"]: row for row in bare_xenbridge.json("status")}
    assert parts["privsep"]["state"] == "ok"
    assert list(nova_logs.iterdir()) == []


@pytest.mark.parametrize(
    "option",
    [
        "use_journal = true",
        "use_syslog = true\nsyslog_log_facility = nonsense",
        "log_config_append = /absent/logging.conf",
        "log_dir = /absent",
        "watch_log_file = true\nlog_file = /absent/nova.log",
        "default_log_levels = oslo=nonsense",
        "rate_limit_interval = 1\nrate_limit_burst = 1\n"
        "rate_limit_except_level = INFO",
    ],
)
def test_no_logging_option_of_novas_breaks_the_helper(bare_xenbridge, option):
    port = ports.port()
    bare_xenbridge.configure(f"[DEFAULT]\n{option}\n")
    plug = "plug", "--port", port.id, "--instance", port.instance.uuid
    bare_xenbridge(*plug, "--mac", port.mac, "--linux-bridge", "brq1")
    assert os.path.isdir(f"/sys/class/net/brq1/brif/{port.vif.vif_name}")
