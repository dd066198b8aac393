# SPDX-License-Identifier: Apache-2.0
"""What release 1.1's ``install`` wrote, under the present package."""

import os
import pathlib
import re
import sys

import pytest

from os_vif_xenbridge.testing import guests, ports
from tests.hotplug import toolstack
from tests.support import command

PORT = ports.port()


@pytest.fixture
def old_xenbridge():
    venv = pathlib.Path(os.environ["XENBRIDGE_RELEASES"], "1.1.0/venv")
    return command.Command(None, (venv.resolve() / "bin/python", "-I"))


def test_its_script_names_the_step_of_the_upgrade(ovs, old_xenbridge):
    os.symlink(ovs.directory, "/run/openvswitch")
    router = guests.neighbour(ovs, 3, "10.0.3.1")
    with toolstack.dom0() as xl:
        old_xenbridge("install")
        xl.start(f"{PORT.id}:1450", PORT.mac).destroy()
        ovs.bind(PORT.id, 3)
        # An upgrade replaces the package that the script's Python has.
        script = pathlib.Path("/etc/xen/scripts/vif-xenbridge")
        python = f"python={sys.executable}"
        script.write_text(re.sub("(?m)^python=.*", python, script.read_text()))

        refused = xl.create(f"{PORT.id}:1450", PORT.mac)
        with pytest.raises(toolstack.StartError, match="'xenbridge install'"):
            refused.start()
        refused.destroy()
        command.Command(None)("install")
        domain = xl.start(f"{PORT.id}:1450", PORT.mac)

        assert domain.nic.ping(router.address) == 3
        assert ovs.row("Interface", domain.nic.vif.name)["mtu"] == 1450


def test_its_files_are_replaced_and_removed(old_xenbridge, tmp_path):
    options = ("--config-file=/etc/my.conf", "install", "--root", tmp_path)
    old_xenbridge(*options, "--monitor", "/srv/100% $text")
    xenbridge, units = command.Command(None), tmp_path / "etc/systemd/system"

    for _ in range(2):
        xenbridge("install", "--root", tmp_path)
        assert not list(units.glob("xenbridge-check.*"))
        assert (
            "--config-file=/etc/my.conf daemon --textfile "
            '"/srv/100%% $$text/xenbridge.prom"'
        ) in (units / "xenbridge.service").read_text()

    xenbridge("install", "--remove", "--root", tmp_path)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []
