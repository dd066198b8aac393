# SPDX-License-Identifier: Apache-2.0
"""Our packages in a Debian 13 root, which has only Debian's libraries.

No service runs here. The cloud suite shows the packages on a running Xen host.
"""

import gzip
import os
import pathlib
import subprocess

import pytest

from os_vif_xenbridge.cli import main
from os_vif_xenbridge.testing import commands
from tests.support import command

ROOT = pathlib.Path(os.environ["XENBRIDGE_DEBIAN"])
OURS, NOVAS = "os-vif-xenbridge", "nova-compute-xenbridge"
DEB = f"clone/dist/{OURS}_*.deb"
SCRIPT = ROOT / "etc/xen/scripts/vif-xenbridge"
UNITS = ROOT / "etc/systemd/system"


def shell(script, status=0):
    """Return what it has printed. Nobody would answer a question."""
    done = subprocess.run(
        [
            *(commands.locate("unshare"), "--pid", "--fork", "--mount-proc"),
            *(f"--root={ROOT}", "--wd=/srv", "bash", "-ec", script),
        ],
        env={
            "PATH": "/usr/sbin:/usr/bin",
            "DEBIAN_FRONTEND": "noninteractive",
        },
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == status, done.stdout
    return done.stdout


def purge():
    shell(f"dpkg --purge --force-depends {NOVAS} {OURS}")


def our_files():
    found = "find /etc /usr /var/lib -xdev -iname '*xenbridge*'"
    return shell(found).splitlines()


@pytest.fixture(autouse=True)
def installed_afterwards():
    yield
    shell(f"dpkg --install --skip-same-version {DEB} clone/dist/{NOVAS}_*")


def test_the_demo_runs_on_debians_libraries():
    nodes = ROOT / "dev/net/tun"
    if not nodes.exists():
        shell("mkdir -p /dev/net; mknod /dev/net/tun c 10 200")
    # A mount point, as the root of a real host is.
    commands.run("mount", "--no-mtab", "--bind", ROOT, ROOT)
    try:
        assert "Traceback" not in shell("xenbridge demo")
    finally:
        commands.run("umount", "--no-mtab", "--lazy", ROOT)


def test_debians_nova_finds_the_driver():
    printed = shell(
        r"printf '[DEFAULT]\ntransport_url=fake:/\n' >fake.conf;"
        "cat >start.py <<END\n"
        "from nova.cmd import compute\n"
        "from nova.virt import driver\n"
        "compute.service.Service.create = lambda **_: "
        "driver.load_compute_driver(None)\n"
        "compute.main()\n"
        "END\n"
        "python3 start.py --config-file fake.conf "
        "--config-file /etc/nova/nova-compute.conf",
        status=1,
    )
    assert "XenDriver cannot start: this host is not running Xen" in printed
    assert "libvirt" in shell("groups nova").split()


def test_apt_has_done_the_whole_set_up():
    assert shell("systemctl is-enabled xenbridge") == "enabled\n"
    assert shell("systemd-analyze verify xenbridge.service") == ""
    judge = "systemd-analyze security --offline=yes --threshold=40"
    shell(f"{judge} xenbridge.service")
    rows = shell(
        "mount -t sysfs sysfs /sys; "
        "xenbridge status -f value -c part -c state || true"
    )
    assert "hotplug ok\n" in rows
    before = our_files(), SCRIPT.read_text()
    shell("xenbridge install")
    assert "apt remove" in shell("xenbridge install --remove", status=2)
    assert (our_files(), SCRIPT.read_text()) == before


def test_the_man_page_and_the_completion_know_each_command():
    page = gzip.decompress(
        (ROOT / "usr/share/man/man1/xenbridge.1.gz").read_bytes()
    )
    for name in main.COMMANDS:
        usage = f"usage: xenbridge {name}".replace("-", r"\-")
        assert usage in page.decode()
    completion = ROOT / "usr/share/bash-completion/completions/xenbridge"
    assert "--security-group" in completion.read_text()


def test_xapi_names_what_it_lacks():
    printed = shell(
        r"printf '[os_vif_xenbridge]\nxenapi_url=unix:/none\n' >xapi.conf;"
        "xenbridge --config-file xapi.conf list",
        status=2,
    )
    assert "needs the Python package XenAPI" in printed


def test_an_upgrade_a_removal_and_a_purge():
    new, note = SCRIPT.read_text(), ROOT / "var/lib/xenbridge/moved/port"
    purge()
    shell(
        f"rm -rf old; dpkg-deb --raw-extract {DEB} old;"
        "sed -i 's/^Version: .*/Version: 0.1/' old/DEBIAN/control;"
        "echo '# Older.' >>old/etc/xen/scripts/vif-xenbridge;"
        "dpkg-deb -Znone --build old old.deb; dpkg --install old.deb;"
        "xenbridge install --monitor /srv/metrics"
    )
    note.parent.mkdir(parents=True)
    note.touch()

    shell(f"dpkg --install {DEB}")
    assert SCRIPT.read_text() == new
    assert "/srv/metrics/xenbridge.prom" in shell(
        "cat /etc/systemd/system/xenbridge*/*"
    )
    shell(f"dpkg --remove {OURS}")
    # It keeps a guest that has moved away from starting here.
    assert note.exists()
    purge()
    assert our_files() == []


@pytest.mark.parametrize("release", ["1.1.0", "2.0.0"])
def test_a_host_that_pip_has_set_up(release):
    new = SCRIPT.read_text()
    purge()
    venv = pathlib.Path(os.environ["XENBRIDGE_RELEASES"], release, "venv")
    old = command.Command(None, (venv.resolve() / "bin/python", "-I"))
    old("install", "--root", ROOT, "--monitor", "/srv/my metrics")
    link = ROOT / "usr/local/sbin/xenbridge"
    link.touch()
    assert "would hide this package" in shell(
        f"dpkg --install {DEB}", status=1
    )
    assert SCRIPT.read_text() != new

    link.unlink()
    shell(f"dpkg --install {DEB}")
    assert SCRIPT.read_text() == new
    left = {str(p.relative_to(UNITS)) for p in UNITS.rglob("xenbridge*")}
    assert left == {
        "multi-user.target.wants/xenbridge.service",
        "xenbridge.service.d",
    }
    drop_in = (UNITS / "xenbridge.service.d/command.conf").read_text()
    assert 'daemon --textfile "/srv/my metrics/xenbridge.prom"' in drop_in
    purge()
    assert our_files() == []
    assert "xenbridge" not in shell("cat /etc/apparmor.d/local/*")


def test_it_takes_the_place_of_nova_compute_kvm():
    conf = ROOT / "etc/nova/nova-compute.conf"
    purge()
    shell("dpkg --install --force-depends nova-compute-kvm_*.deb")
    assert "virt_type=kvm" in conf.read_text()

    shell(f"dpkg --install {DEB} clone/dist/{NOVAS}_*")
    assert "xenbridge.XenDriver" in conf.read_text()
    shell("dpkg --purge nova-compute-kvm; apt-get check")
    assert conf.exists()
