# SPDX-License-Identifier: Apache-2.0
"""The daemon bounds the console log of nova's guests, with no nova-compute."""

import shutil
import subprocess
import sys
import time

import pytest

from os_vif_xenbridge.daemon import console
from os_vif_xenbridge.testing import commands
from os_vif_xenbridge.xen import domains
from tests.support.daemon import Daemon

MIB = 2**20
NOVA = (
    "<nova:instance xmlns:nova='http://openstack.org/xmlns/libvirt/nova/1.1'/>"
)
# Like QEMU, it does not append, and never opens the file again.
WRITER = """
import sys, time
with open(sys.argv[1], "wb", buffering=0) as log:
    for number in range(400):
        log.write(b"%099d\\n" % number * 1000)
        time.sleep(0.01)
    log.write(b"the end")
"""


def space(path):
    return path.stat().st_blocks * 512


def flood(log):
    """Write 40 MB at about 10 MB/s, and return the most space it took."""
    most = 0
    with subprocess.Popen([sys.executable, "-c", WRITER, log]) as writer:
        while writer.poll() is None:
            time.sleep(0.01)
            most = max(most, space(log))
    return most


def assert_bounded(log):
    assert flood(log) < 20 * MIB
    commands.wait_until(lambda: space(log) <= 2 * MIB, "the log to shrink")
    assert log.read_bytes().endswith(b"%099d\n" % 399 * 1000 + b"the end")


@pytest.fixture
def log_of(tmp_path):
    """Start a guest as far as libvirt's files show, and return its log."""
    domains.RUNNING_UNDER_LIBVIRT.mkdir(parents=True, exist_ok=True)

    def log_of(name, metadata=NOVA):
        (domains.RUNNING_UNDER_LIBVIRT / f"{name}.xml").write_text(
            f"<domstatus><domain><metadata>{metadata}</metadata><devices>"
            f"<serial type='file'><source path='{tmp_path}/{name}.log'/>"
            "</serial></devices></domain></domstatus>"
        )
        return tmp_path / f"{name}.log"

    yield log_of
    shutil.rmtree(domains.RUNNING_UNDER_LIBVIRT)


def test_only_novas_logs_are_trimmed_whatever_the_others_are(
    ovs_net, xenbridge, log_of, tmp_path
):
    operators, foreign = log_of("own", metadata=""), tmp_path / "foreign"
    for kept in (operators, foreign):
        kept.write_bytes(b"x" * 3 * MIB)
    log_of("link").symlink_to(foreign)
    log_of("missing")
    log_of("broken", metadata="<")
    log = log_of("server")
    log.touch()

    with Daemon(xenbridge):
        assert_bounded(log)
    assert operators.read_bytes() == foreign.read_bytes() == b"x" * 3 * MIB


def test_a_file_system_that_punches_no_holes(log_of, monkeypatch):
    monkeypatch.setattr(console, "_punch_hole", lambda *args: False)
    log = log_of("server")
    log.write_bytes(b"old\n" * MIB + b"new")
    console.Trimmer().step()
    assert 0 < space(log) <= 2 * MIB
    assert log.read_bytes().endswith(b"old\n" * 100_000 + b"new")
