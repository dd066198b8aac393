# SPDX-License-Identifier: Apache-2.0
"""One cloud serves the whole run. Each file is a part that can run alone."""

import collections
from concurrent import futures
import contextlib
import os
import pathlib
import types

import pytest

from os_vif_xenbridge.testing import commands, openvswitch, sandbox

pytest.register_assert_rewrite("tests.cloud.checks")

from tests.cloud import compute, controller, tenants  # noqa: E402
from tests.xen import emulator  # noqa: E402

FILES = pathlib.Path(os.environ["XENBRIDGE_XEN"])
"""Where the suite's script has left the images and the wheel."""
LOGS = FILES / "logs"

_TRUST = """
mkdir -p /root/.ssh && cd /root/.ssh
(umask 77 && cat >id_ed25519)
ssh-keygen -yf id_ed25519 >authorized_keys
echo StrictHostKeyChecking accept-new >config
cp -r . ~nova/.ssh && chown -R nova: ~nova/.ssh
systemctl enable --now ssh
"""

# The parts that change the agent, or start another host, go last.
_ORDER = (
    *("network", "power", "reboots", "suspend", "disks", "cloud_init"),
    *("host_limits", "hybrid", "without_plugin", "xl_guide"),
    *("debian_packages", "resize", "cold_moves", "evacuation"),
    *("live_moves", "xl_moves"),
)

_seconds = collections.Counter()
_failed = set()


def pytest_collection_modifyitems(items):
    items.sort(key=lambda i: _ORDER.index(i.path.stem.removeprefix("test_")))


def pytest_runtest_logreport(report):
    _seconds[report.fspath] += report.duration
    if report.failed:
        _failed.add(report.fspath)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item, nextitem):
    """Note each part that has passed, which a retry then leaves out."""
    result = yield
    part = item.location[0]
    is_last = nextitem is None or nextitem.path != item.path
    if is_last and part not in _failed:
        with (LOGS / "passed").open("a") as passed:
            print(part, file=passed)
    return result


def pytest_terminal_summary(terminalreporter):
    for part, seconds in _seconds.items():
        terminalreporter.write_line(f"{part} took {seconds / 60:.1f} min")
    for reason in compute.retries:
        terminalreporter.write_line(f"RETRY: {reason}")


@pytest.fixture(scope="session")
def files():
    return FILES


@pytest.fixture(scope="session")
def switch():
    """The physical network: a bridge for management, and one for VLANs."""
    sandbox.require_inside()
    LOGS.mkdir(exist_ok=True)
    commands.run("ip", "link", "add", "management", "up", "type", "bridge")
    address = f"{controller.ADDRESS}/24"
    commands.run("ip", "address", "add", address, "dev", "management")
    with openvswitch.OpenVSwitch() as ovs:
        ovs.add_bridge(tenants.PHYSICAL_BRIDGE)
        yield ovs


@pytest.fixture(scope="session")
def compute_host(switch, tmp_path_factory):
    """Return a context manager, which gives a host that nova can use.

    The fixture named `beside` starts while the host sets itself up.
    """
    (wheel,) = FILES.glob("wheel/*.whl")
    shared = tmp_path_factory.mktemp("shared")

    @contextlib.contextmanager
    def powered_on(name, kind):
        management, trunk = taps = f"{name}0", f"{name}1"
        number = list(compute.HOSTS).index(name)
        hardware = emulator.Hardware(5120, 3072, taps, number, shared)
        sockets = tmp_path_factory.mktemp(name)
        with (
            emulator.Emulator(
                FILES / kind.IMAGE, sockets, LOGS / name, hardware
            ) as qemu,
            contextlib.closing(kind(qemu, name)) as host,
        ):
            link = "ip", "link", "set"
            commands.run(*link, management, "master", "management", "up")
            commands.run(*link, trunk, "mtu", 9000, "arp", "off", "up")
            switch.vsctl("--if-exists", "del-port", trunk)
            switch.vsctl("add-port", tenants.PHYSICAL_BRIDGE, trunk)
            try:
                yield host
            finally:
                host.save_logs()

    @contextlib.contextmanager
    def running(request, name, kind=compute.Dom0, beside="control_plane"):
        with powered_on(name, kind) as host:
            with futures.ThreadPoolExecutor() as pool:
                meanwhile = pool.submit(host.set_up, wheel)
                request.getfixturevalue(beside)
                meanwhile.result()
            host.await_services()
            request.getfixturevalue("control_plane").discover_hosts()
            yield host

    return running


@pytest.fixture(scope="session")
def control_plane(switch, tmp_path_factory):
    state = tmp_path_factory.mktemp("controller")
    with controller.Controller(state, LOGS).running() as running:
        yield running


@pytest.fixture(scope="session")
def dom0(request, compute_host):
    with compute_host(request, "alpha") as host:
        yield host


@pytest.fixture(scope="session")
def beta(request, compute_host, tmp_path_factory):
    """A second host. The two reach each other by ssh, as nova and as root.

    A part asks for it before `dom0`, so that both start at the same time.
    """
    key = tmp_path_factory.mktemp("ssh") / "key"
    commands.run("ssh-keygen", "-qted25519", "-N", "", "-f", key)
    with compute_host(request, "beta", beside="dom0") as host:
        for each in (request.getfixturevalue("dom0"), host):
            each.run("sh", "-ec", _TRUST, stdin=key.read_bytes())
        yield host


@pytest.fixture(scope="module")
def shared_storage(dom0, beta):
    """Both hosts have one directory for their instances."""
    options = "trans=virtio,version=9p2000.L,msize=512000,cache=mmap"
    for host in (dom0, beta):
        host.run("mount", "-t9p", f"-o{options}", "shared", compute.INSTANCES)
        host.run("chown", "nova:", compute.INSTANCES)
    yield
    for host in (dom0, beta):
        host.run("umount", "--lazy", compute.INSTANCES)


@pytest.fixture(scope="session")
def networks(switch, control_plane):
    """Four networks, on VLANs of the compute hosts' second card."""
    # Linux drives the emulated card at up to 4096 bytes.
    mtus = {"red": 4000, "blue": 1450, "green": 1500, "gold": 9000}
    return types.SimpleNamespace(
        **{
            name: tenants.Network(switch, name, vlan, mtu)
            for vlan, (name, mtu) in enumerate(mtus.items(), 201)
        }
    )


@pytest.fixture(scope="session")
def catalogue(control_plane, tmp_path_factory):
    """The images ``pv`` and ``emulated``, a flavor and a security group."""
    qcow2 = tmp_path_factory.mktemp("images") / "pv.qcow2"
    commands.run(
        "qemu-img", "convert", "-Oqcow2", FILES / "image/pv.img", qcow2
    )
    # The BIOS also reads SCSI much faster than the default, IDE.
    tenants.image("pv", qcow2, *tenants.CATALOGUES_PROPERTIES)
    tenants.image(
        "emulated",
        FILES / "image/emulated.img",
        *tenants.CATALOGUES_PROPERTIES,
    )
    controller.openstack("flavor", "create", "tiny", "--ram=128", "--disk=1")
    tenants.security_group("open", "icmp", "tcp")


@pytest.fixture(scope="module")
def empty_host(dom0):
    """What dom0 holds before a part's first guest, and after its last."""
    before = dom0.holdings()
    yield before
    tenants.delete_servers()
    assert dom0.holdings() == before
    assert dom0.xenbridge("list") == (0, [])


@pytest.fixture(scope="module")
def boot(dom0, networks, catalogue, empty_host):
    """Boot an image on alpha, with a NIC on each network, or else on red."""

    def boot(image, *on, **options):
        ports = [tenants.Port(each, "open") for each in on or [networks.red]]
        return tenants.boot(dom0, image, ports, **options)

    return boot


@pytest.fixture(scope="module")
def emulated(boot):
    """A guest with no PV drivers, from a raw image."""
    return boot("emulated")


@pytest.fixture(scope="module")
def pv(boot):
    """A guest with PV drivers, from a qcow2 image."""
    return boot("pv")


@pytest.fixture(scope="module")
def movable(pv):
    """Its disk holds the word that `checks.assert_moved_cold` looks for."""
    pv.store("kept")
    return pv
