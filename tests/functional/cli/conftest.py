# SPDX-License-Identifier: Apache-2.0
import json
import subprocess
import sys

import pytest

from os_vif_xenbridge.testing import guests, loading, ports


class Command:
    """Runs the real command, in a process of its own."""

    def __init__(self, config_file):
        self.config_file = config_file
        self.argv = [sys.executable, "-m", "os_vif_xenbridge.cli"]
        self.argv += ["--config-file", str(config_file)]

    def configure(self, more="", **options):
        loading.write_config(self.config_file, **options)
        with self.config_file.open("a") as file:
            file.write(more)

    def __call__(self, *arguments, status=0, stdin=""):
        done = subprocess.run(
            [*self.argv, *map(str, arguments)],
            input=stdin,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    def json(self, *arguments, **expectations):
        return json.loads(
            self(*arguments, "-f", "json", **expectations).stdout
        )

    def by_port(self, *arguments, **expectations):
        rows = self.json(*arguments, **expectations)
        return {row["port"]: row for row in rows}

    def results(self, *arguments, **expectations):
        rows = self.json(*arguments, **expectations)
        return {row["port"]: row["result"] for row in rows}

    def error(self, *arguments, status, **expectations):
        """Return the one line that is all of the command's output."""
        done = self(*arguments, status=status, **expectations)
        assert done.stdout == ""
        (line,) = done.stderr.splitlines()
        return line


@pytest.fixture
def bare_xenbridge(network, tmp_path):
    """The command on a host that has no Open vSwitch."""
    command = Command(tmp_path / "nova.conf")
    command.configure()
    return command


@pytest.fixture
def xenbridge(ovs, plugin, bare_xenbridge):
    bare_xenbridge.configure(ovsdb_connection=ovs.connection)
    return bare_xenbridge


@pytest.fixture
def boot(ovs, plugin):
    """Plug a port as nova would, start its guest, and bind it to VLAN 3."""

    def boot(number, kind="ovs", **fields):
        port = ports.port(number, kind, **fields)
        port.plug()
        nic = guests.XenNic(number, port.mac, f"10.0.3.{number + 10}")
        if kind == "ovs":
            nic.attach(ovs, port.bridge)
        else:
            nic.enslave(port.bridge)
        if kind != "linuxbridge":
            ovs.bind(port.id, 3)
        return port, nic

    return boot
