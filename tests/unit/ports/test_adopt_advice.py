# SPDX-License-Identifier: Apache-2.0
"""What adopt tells the operator of each toolstack."""

import pytest

from os_vif_xenbridge.model.snapshot import Layout, Stray
from os_vif_xenbridge.xen import guest_files
from tests.unit.ovs.hosts import wiring

ONE = wiring(mtu=1450)
KEY = f"{ONE.port_id}:1450"
SCRIPT = {"etc/xen/scripts/vif-xenbridge": ""}
RUNNING = "run/libvirt/libxl/my db.xml"


@pytest.mark.parametrize(
    ("files", "start", "end"),
    [
        ({}, "run 'xenbridge install'; then", "config-update 'my db' FILE"),
        (
            SCRIPT | {"etc/xen/a.cfg": ONE.mac.upper(), "etc/xen/b.cfg": ""},
            "in {root}/etc/xen/a.cfg, in the vif with mac=",
            f"bridge={KEY},script=vif-xenbridge and run: "
            "xl config-update 'my db' {root}/etc/xen/a.cfg",
        ),
        (
            SCRIPT | {"etc/xen/a.cfg": ONE.mac, "etc/xen/b.cfg": ONE.mac},
            "in the guest's FILE",
            "'my db' FILE",
        ),
        (
            SCRIPT | {RUNNING: "<domstatus/>"},
            f"in the <interface> with address {ONE.mac}, set "
            f"<source bridge='{KEY}'/>",
            "virsh -c xen:///system edit 'my db'",
        ),
        (
            {RUNNING: "http://openstack.org/xmlns/libvirt/nova/1.1"},
            "with compute_driver",
            f"reboot --hard {ONE.instance_id}",
        ),
    ],
)
def test_advice(tmp_path, files, start, end):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    stray = Stray(
        layout=Layout.DIRECT,
        devices=["vif1.0"],
        bridge="br-int",
        instance_name="my db",
    )
    advice = guest_files.GuestFiles(tmp_path).advice(stray, ONE)
    assert advice.startswith(start.format(root=tmp_path))
    assert advice.endswith(end.format(root=tmp_path))
    stray.is_under_xapi = True
    assert guest_files.GuestFiles(tmp_path).advice(stray, ONE) == ""


def test_each_file_is_read_once_for_all_guests(tmp_path):
    (tmp_path / "etc/xen").mkdir(parents=True)
    first, second = wiring(1), wiring(2)
    path = tmp_path / "etc/xen/a.cfg"
    path.write_text(f"{first.mac} {second.mac}")
    stray = Stray(
        layout=Layout.DIRECT, devices=["vif1.0"], bridge="", instance_name="a"
    )
    files = guest_files.GuestFiles(tmp_path)
    assert str(path) in files.advice(stray, first)
    path.unlink()
    assert str(path) in files.advice(stray, second)
