# SPDX-License-Identifier: Apache-2.0
"""An xl guest moves between two Xen hosts. The tests run in this order."""

import pytest

from tests.cloud import compute, controller, xl_guests
from tests.cloud.checks import (
    assert_is_filtered,
    assert_networked,
    connection_kept,
)

pytestmark = pytest.mark.usefixtures("beta")

_CLOUDS = "/etc/openstack/clouds.yaml"
_ENTRY = "/etc/xen/auto/web1.cfg"


@pytest.fixture(scope="module")
def daemons_with_credentials(dom0, beta):
    for host in (dom0, beta):
        host.run("mkdir", "-p", "/etc/openstack")
        host.write(_CLOUDS, controller.clouds_yaml())
        host.run("systemctl", "restart", "xenbridge")
    yield
    for host in (dom0, beta):
        host.run("rm", _CLOUDS)
        host.run("systemctl", "restart", "xenbridge")


@pytest.fixture(scope="module")
def web1(
    dom0, beta, networks, catalogue, shared_storage, daemons_with_credentials
):
    disk = f"{compute.INSTANCES}/web1.img"
    guest = xl_guests.start_web1(dom0, networks.blue, disk)
    dom0.run("mkdir", "-p", "/etc/xen/auto")
    dom0.run("ln", "-s", "/tmp/web1.cfg", _ENTRY)
    yield guest
    for host in (dom0, beta):
        host.run("rm", "-f", _ENTRY, "/etc/xen/web1.cfg")
    dom0.run("xl", "destroy", "web1")
    dom0.run("xenbridge", "unplug", guest.ports[0].id)


def assert_moved(guest, source, target):
    (port,) = guest.ports
    assert_networked(guest)
    assert_is_filtered(guest)
    compute.await_slowly(lambda: not source.carriers(port), "an unplug")
    assert port.show()["binding:host_id"] == target.name
    port.await_status("ACTIVE")
    assert "web1" not in source.run("xl", "list")
    assert target.xenbridge("check") == (0, [])
    assert_starts_only_there(port, source, target)


def assert_starts_only_there(port, source, target):
    for host, notes in (source, [port.id]), (target, []):
        assert 'name = "web1"' in host.run("cat", _ENTRY)
        listed = host.run("sh", "-c", "ls /var/lib/xenbridge/moved || true")
        assert listed.split() == notes
    # QEMU would refuse a disk that is in use, before the script is run.
    refusal = source.run(
        "sh", "-c", f"xl create {_ENTRY} 'disk=[]' 2>&1; true"
    )
    assert f"bound to {target.name}, which runs it" in refusal


def test_xenbridge_migrate_empties_the_host(dom0, beta, web1):
    with connection_kept(web1):
        print(dom0.run("xenbridge", "migrate", "--all", beta.name))
    assert_moved(web1, dom0, beta)


def test_a_plain_xl_migrate_ends_well(dom0, beta, web1):
    with connection_kept(web1):
        beta.run("xl", "migrate", "web1", dom0.name)
    assert_moved(web1, beta, dom0)
