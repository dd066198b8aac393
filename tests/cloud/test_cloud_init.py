# SPDX-License-Identifier: Apache-2.0
"""Debian with cloud-init: its set-up, its screen and a kexec, in order."""

import contextlib
import json
import re
import socket
import struct
import urllib.parse

import pytest

from os_vif_xenbridge.testing import commands
from tests.cloud import compute, tenants
from tests.cloud.checks import assert_networked
from tests.cloud.controller import ask, get, openstack

USER_DATA = "#!/bin/sh\necho from the user >/run/user-data\n"
# Linux's balloon driver gives Xen as much memory as the video card has. A
# kernel that kexec starts does not know of those pages, and crashes on them.
EMPTY_THE_BALLOON = """
cd /sys/devices/system/xen_memory/xen_memory0
echo $(($(cat info/current_kb) + $(cat info/low_kb))) | sudo tee target_kb
until [ $(cat info/low_kb) = 0 ]; do sleep 0.1; done
"""


class Debian(tenants.Server):
    key = None

    def await_network(self):
        def has_finished():
            with contextlib.suppress(commands.RigError):
                return self.ssh("cat /run/cloud-init/result.json")

        self.result = compute.await_slowly(has_finished, "cloud-init")

    def ssh(self, command):
        (port,) = self.ports
        options = "StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null"
        with port.network.neighbour.guest.entered():
            return commands.run(
                *("ssh", "-F/dev/null", "-i", self.key, "-oBatchMode=yes"),
                *(f"-o{option}" for option in options),
                *(f"debian@{port.address}", command),
                timeout=300,
            )


@pytest.fixture(scope="module")
def debian(boot, files, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    Debian.key = home / "key"
    commands.run("ssh-keygen", "-qted25519", "-N", "", "-f", Debian.key)
    openstack("keypair", "create", "--public-key", home / "key.pub", "key")
    (home / "user-data").write_text(USER_DATA)
    tenants.image(
        "debian", files / "debian-guest.img", *tenants.CATALOGUES_PROPERTIES
    )
    openstack(
        *("flavor", "create", "small", "--ram=512", "--disk=2"),
        "--property=hw:mem_page_size=small",
        "--property=hw:cpu_policy=shared",
    )
    options = "--key-name=key", f"--user-data={home}/user-data"
    return boot("debian", flavor="small", options=options, kind=Debian)


def test_cloud_init_sets_the_guest_up(debian):
    result = json.loads(debian.result)["v1"]
    assert result["errors"] == []
    assert "ConfigDrive" in result["datasource"]
    address = debian.ssh("ip -4 -o address show eth0")
    assert re.search(f" {debian.ports[0].address}/24 .* dynamic ", address)
    assert debian.ssh("cat /run/user-data") == "from the user"
    assert int(debian.ssh("df --output=size -m / | tail -1")) > 1800
    print(f"debian: {debian.times}")


def test_the_graphical_console_shows_a_screen(dom0, debian):
    url = ask("console", "url", "show", debian.id)["url"]
    token = urllib.parse.unquote(url).rpartition("token=")[2]
    version = {"OpenStack-API-Version": "compute 2.31"}
    path = f"/os-console-auth-tokens/{token}"
    console = get("compute", path, headers=version)["console"]
    address = console["host"], console["port"]
    with (
        socket.create_connection(address, 120) as vnc,
        vnc.makefile("rb") as reply,
    ):
        greeting = reply.read(12)
        assert greeting == b"RFB 003.008\n"
        # No authentication, and a shared screen.
        vnc.sendall(greeting + b"\x01\x01")
        width, height = struct.unpack("!6xHH", reply.read(10))
    assert width >= 640
    assert height >= 400


def test_the_mtu_survives_a_kexec_without_nova_or_daemon(dom0, debian):
    (port,) = debian.ports
    debian.ssh(EMPTY_THE_BALLOON)
    # Under emulation, kexec's checksum would take many minutes.
    debian.ssh(
        "sudo kexec --load /boot/vmlinuz-* --initrd /boot/kexec.initrd "
        "--reuse-cmdline --no-checks"
    )
    before = dom0.links()[port.device]["ifindex"]
    dom0.run("systemctl", "stop", "xenbridge")
    dom0.run("systemctl", "kill", "--signal=STOP", compute.NOVA)
    try:
        debian.ssh("sudo systemd-run --on-active=1 kexec --exec")
        assert_networked(tenants.Guest([port]))
    finally:
        dom0.run("systemctl", "kill", "--signal=CONT", compute.NOVA)
        dom0.run("systemctl", "start", "xenbridge")
    assert dom0.links()[port.device]["ifindex"] != before
    debian.delete()
