# SPDX-License-Identifier: Apache-2.0
"""The metrics, alerts and unit, as promtool and systemd judge them."""

import pathlib
import re
import shlex
import subprocess

from prometheus_client import parser
import pytest

from os_vif_xenbridge.testing import commands, guests, ports
from tests.support import command, services

HERE = pathlib.Path(__file__).parent
ALERTS = HERE.parents[1] / "etc/prometheus/alerts.yml"
NAME = 'a"} 1 \\n é{'


@pytest.fixture
def xenbridge(ovs, plugin, tmp_path):
    made = command.Command(tmp_path / "xenbridge.conf")
    made.configure(ovsdb_connection=ovs.connection, timeout=2)
    return made


def samples(text):
    check = ["promtool", "check", "metrics"]
    subprocess.run(check, input=text.encode(), check=True)
    return {
        (
            sample.name,
            *map(sample.labels.get, sorted(sample.labels)),
        ): sample.value
        for family in parser.text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_metrics(xenbridge, ovs):
    unwired, idle = ports.port(1), ports.port(2)
    unwired.instance.name = NAME
    unwired.plug()
    idle.plug()
    guests.start(ovs, unwired, 1)

    found = samples(xenbridge("check", "-f", "prometheus", status=1).stdout)

    used = set(re.findall(r"xenbridge_\w+", ALERTS.read_text()))
    assert used <= {name for name, *_ in found}
    assert found.pop(("xenbridge_check_timestamp_seconds",))
    assert {key: value for key, value in found.items() if value} == {
        ("xenbridge_check_success",): 1,
        ("xenbridge_nics", "idle"): 1,
        ("xenbridge_nics", "faulty"): 1,
        ("xenbridge_findings", "dead-vlan", "error"): 1,
        ("xenbridge_port_findings", "dead-vlan", NAME, unwired.id, "error"): 1,
    }


@pytest.mark.parametrize("status", [2, 3])
def test_a_failure_to_look_replaces_the_file(xenbridge, ovs, tmp_path, status):
    path = tmp_path / "xenbridge.prom"
    check = ("check", "-f", "prometheus", "--textfile", path)
    assert xenbridge(*check).stdout == ""
    assert samples(path.read_text())["xenbridge_check_success",] == 1
    if status == 2:
        xenbridge.configure(timeout="soon")
    else:
        ovs.server.kill()

    xenbridge.error(*check, status=status)

    found = samples(path.read_text())
    assert found.pop(("xenbridge_check_success",)) == 0
    assert list(found) == [("xenbridge_check_timestamp_seconds",)]


def test_alerts():
    printed = commands.run(
        "promtool", "test", "rules", HERE / "alerts_test.yml"
    )
    assert "SUCCESS" in printed


def test_the_units_command_writes_the_metrics(xenbridge, tmp_path):
    root, directory = tmp_path / "root", tmp_path / "text files"
    xenbridge("install", "--root", root, "--monitor", directory)
    unit = root / "etc/systemd/system/xenbridge.service"
    assert commands.run("systemd-analyze", "verify", unit) == ""
    # In tenths.
    commands.run(
        "systemd-analyze", "security", "--offline=yes", "--threshold=40", unit
    )
    (line,) = re.findall(r"(?m)^ExecStart=(.*)", unit.read_text())
    path = directory / "xenbridge.prom"

    with services.Service("daemon", tmp_path, shlex.split(line)) as daemon:
        daemon.wait_for(path.exists)

    by_hand = samples(xenbridge("check", "-f", "prometheus").stdout)
    queue = {("xenbridge_queue_ports",), ("xenbridge_queue_age_seconds",)}
    assert samples(path.read_text()).keys() == by_hand.keys() | queue
    assert samples(path.read_text())["xenbridge_check_success",] == 1
    xenbridge("install", "--root", root, "--remove")
    assert [path for path in root.rglob("*") if path.is_file()] == []
