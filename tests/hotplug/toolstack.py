# SPDX-License-Identifier: Apache-2.0
"""Start stand-in guests as libxl does: xenstore's keys, then the script."""

from concurrent import futures
import contextlib
import dataclasses
import itertools
import os
import pathlib
import shutil
import subprocess
import sys
import uuid

from os_vif_xenbridge.testing import commands, guests, namespaces
from tests.hotplug import xenstore
from tests.support import etc

LOG = pathlib.Path("/var/log/xen/xen-hotplug.log")
XENS_LIMIT = 40


class StartError(Exception):
    """Holds what libxl would log."""


@contextlib.contextmanager
def dom0(python=sys.executable):
    """Give this mount namespace Xen's scripts, ours, and a xenstore."""
    tools = pathlib.Path(os.environ["XENBRIDGE_XEN_SCRIPTS"])
    with contextlib.ExitStack() as stack:
        stack.enter_context(etc.private_copy())
        _cover(stack, "/var/log", "-t", "tmpfs", "tmpfs")
        _cover(stack, "/var/lib", "-t", "tmpfs", "tmpfs")
        if os.path.exists("/dev/log"):
            _cover(stack, "/dev/log", "--bind", "/dev/null")
        LOG.parent.mkdir()
        shutil.copytree(tools / "etc/xen", "/etc/xen", dirs_exist_ok=True)
        commands.run(python, "-Im", "os_vif_xenbridge.cli", "install")
        server = stack.enter_context(xenstore.serving())
        write("/local/domain/0", domid=0)
        yield Toolstack(server)


def _cover(stack, path, *source):
    commands.run("mount", "--no-mtab", *source, path)
    stack.callback(commands.run, "umount", "--lazy", "--no-mtab", path)


def write(directory, **keys):
    pairs = [
        (
            f"{directory}/{key.replace('_', '-')}",
            str(value).replace("\\", "\\\\"),
        )
        for key, value in keys.items()
    ]
    commands.run("xenstore-write", *itertools.chain(*pairs))


def read(path):
    return commands.run("xenstore-read", path)


@dataclasses.dataclass
class Domain:
    domid: int
    nic: guests.XenNic
    script: str
    keys: dict

    @property
    def backend(self):
        return f"backend/vif/{self.domid}/0"

    def run_script(self, command, timeout=XENS_LIMIT):
        is_vif = command in ("online", "offline")
        pv = f"vif{self.domid}.0"
        names = {"vif": pv, "INTERFACE": f"{pv}-emu"}
        return subprocess.run(
            [
                f"/etc/xen/scripts/{self.script}",
                *(command, "type_if=vif" if is_vif else "type_if=tap"),
            ],
            env={"XENBUS_PATH": self.backend, **names},
            timeout=timeout,
        )

    def call(self, command, timeout=XENS_LIMIT):
        if self.run_script(command, timeout).returncode:
            raise StartError(read(f"{self.backend}/hotplug-error"))

    def start(self):
        self.call("online")
        assert read(f"{self.backend}/hotplug-status") == "connected"
        self.call("add")
        # Netback removes it when the NIC connects.
        del self.keys[xenstore.absolute(f"{self.backend}/hotplug-status")]
        with contextlib.suppress(commands.RigError):
            vifname = read(f"{self.backend}/vifname")
            self.nic.vif.name, self.nic.tap.name = vifname, f"{vifname}-emu"
        return self

    def rename(self, name):
        write(f"/local/domain/{self.domid}", name=name)

    def preserve(self):
        """Keep the crashed domain, as on_crash = "rename-restart" does."""
        home, new_id = f"/local/domain/{self.domid}", uuid.uuid4()
        name = read(f"{home}/name") + "-20260101T1200Z"
        write(f"/vm/{new_id}", uuid=new_id, name=name)
        write(home, vm=f"/vm/{new_id}", name=name)

    def destroy(self):
        write(self.backend, online=0)
        self.call("offline")
        self.call("remove")
        self.crash()

    def crash(self):
        """As with dom0's: no script is run."""
        self.nic.destroy()
        backend = xenstore.absolute(f"{self.backend}/")
        for path in [p for p in self.keys if p.startswith(backend)]:
            del self.keys[path]


def ip_batch(lines):
    text = "".join(f"{line}\n" for line in lines)
    subprocess.run(["ip", "-batch", "-"], input=text, text=True, check=True)


def start_together(domains):
    """Call the script for each vif at once, and return the errors."""
    with futures.ThreadPoolExecutor(len(domains)) as pool:
        starts = [pool.submit(each.call, "online") for each in domains]
    return list(filter(None, (each.exception() for each in starts)))


class Toolstack:
    def __init__(self, server):
        self._server = server
        self._keys = server.keys
        self._domids = itertools.count(1)

    def xenstore_stuck(self):
        return self._server.turn

    def create(
        self,
        bridge,
        mac,
        *,
        name="web",
        guest_id=None,
        domid=None,
        script="vif-xenbridge",
        **keys,
    ):
        """Return a domain whose devices no script has seen yet."""
        domid = domid or next(self._domids)
        guest_id = guest_id or uuid.uuid4()
        nic = guests.XenNic(domid, mac, "10.0.3.10", xl=True)
        for device in nic.devices:
            commands.run("ip", "link", "set", device.name, "down")
            device.guest.run("ip", "link", "set", "eth0", "mtu", 9000)
        domain = Domain(domid, nic, script, self._keys)
        write(f"/vm/{guest_id}", uuid=guest_id, name=name, start_time=1)
        write(f"/local/domain/{domid}", vm=f"/vm/{guest_id}", name=name)
        frontend = f"/local/domain/{domid}/device/vif/0"
        write(
            domain.backend,
            **{"frontend": frontend, "frontend_id": domid},
            **{"mac": mac, "bridge": bridge, **keys},
        )
        return domain

    def create_many(self, nics, script="vif-xenbridge"):
        """Return domains that have only a vif, and no guest behind it.

        :param nics: the bridge and the MAC address of each.
        """
        domains, links, far_side = [], [], namespaces.Namespace()
        for bridge, mac in nics:
            domid, guest_id = next(self._domids), uuid.uuid4()
            domains.append(domain := Domain(domid, None, script, self._keys))
            peer = f"peer name g{domid} netns {far_side.name}"
            links.append(f"link add vif{domid}.0 type veth {peer}")
            home = f"/local/domain/{domid}"
            backend = xenstore.absolute(domain.backend)
            self._keys |= {
                f"/vm/{guest_id}/uuid": str(guest_id),
                f"/vm/{guest_id}/name": f"guest{domid}",
                f"{home}/vm": f"/vm/{guest_id}",
                f"{home}/name": f"guest{domid}",
                f"{backend}/frontend": f"{home}/device/vif/0",
                f"{backend}/frontend-id": str(domid),
                f"{backend}/mac": mac,
                f"{backend}/bridge": bridge,
            }
        ip_batch(links)
        with far_side.entered():
            namespaces.set_sysctl("ipv6/conf/all/disable_ipv6", 1)
            ip_batch(f"link set g{each.domid} up" for each in domains)
        return domains

    def start(self, bridge, mac, **options):
        return self.create(bridge, mac, **options).start()
