# SPDX-License-Identifier: Apache-2.0
"""Two Xen hosts beside neutron's own, each in namespaces of its own.

Each has Open vSwitch, neutron's agent or ovn-controller, sshd, Xen's hotplug
scripts and our daemon. Only the toolstack and the guests are stand-ins.
"""

import contextlib
import json
import os
import pathlib
import re
import shutil
import subprocess
import sys
import tempfile
import time

from os_vif_xenbridge.testing import commands, namespaces, openvswitch
from tests.hotplug import xenstore
from tests.neutron import tenants
from tests.neutron.deployment import CONTROLLER
from tests.neutron.migration import relay
from tests.neutron.tenants import PHYSICAL_BRIDGE
from tests.support import command, daemon, services

_TUNNELS = "198.18.1"
_TOOLSTACK = pathlib.Path(__file__).with_name("toolstack.py")

_MOUNTS = """
hostname "$2"
mount -n -t sysfs sysfs /sys
mount -n --bind "$1/run" /run
mount -n --bind "$1/log" /var/log
mount -n --bind "$1/lib" /var/lib
mount -n --bind "$1/sbin" /usr/local/sbin
mount -n --bind "$1/etc" /etc
[ ! -e /dev/log ] || mount -n --bind /dev/null /dev/log
echo Mounted
exec sleep infinity
"""
_XL = f"""#!/bin/sh
[ "$*" != info ] || exec cat /run/toolstack/info
[ "$*" = "list -v" ] || exec {sys.executable} -IS {_TOOLSTACK} xl "$@"
echo 'Name ID Mem VCPUs State Time(s) UUID Reason-Code Security Label'
echo 'Domain-0 0 512 1 r----- 9.1 00000000-0000-0000-0000-000000000000 - -'
cat /run/toolstack/*.row 2>/dev/null || true
"""
_PROGRAMS = {
    "xl": _XL,
    "virsh": f'#!/bin/sh\nexec {sys.executable} -IS {_TOOLSTACK} virsh "$@"\n',
    "xenbridge": (
        f'#!/bin/sh\nexec {sys.executable} -m os_vif_xenbridge.cli "$@"\n'
    ),
}


class XenHost:
    def __init__(self, number, neutron):
        self.name = f"xen{number}"
        self.number = number
        self.namespace = namespaces.Namespace()
        self.ovs = openvswitch.OpenVSwitch(
            ["--remote=ptcp:6640:127.0.0.1"], self.namespace
        )
        self.root = pathlib.Path(tempfile.mkdtemp())
        self.stages = self.root / "run/toolstack"
        self._neutron = neutron
        self._cables = [f"{self.name}-mgmt", f"{self.name}-data"]

    @contextlib.contextmanager
    def running(self, key, neutron_url, agent_options):
        with contextlib.ExitStack() as stack:
            start = stack.enter_context
            start(self.ovs).add_bridge(PHYSICAL_BRIDGE)
            start(self._cabled())
            self._furnish(key, neutron_url)
            start(self._own_files())
            start(xenstore.serving(self.root / "run"))
            self.run("xenstore-write", "domid", 0)
            self.agent = self._neutron.agent_for(self, agent_options)
            stack.callback(self._forget_agent)
            start(self.agent)
            sshd = start(self.service("sshd", commands.locate("sshd"), "-De"))
            self.xenbridge = command.Command(
                None, [*self.enter, sys.executable]
            )
            self.xenbridge("install")
            self.daemon = start(daemon.Daemon(self.xenbridge))
            sshd.await_log("Server listening")
            yield self

    def service(self, name, *words, **environment):
        words = [*self.enter, *words]
        return services.Service(name, self.root, words, **environment)

    def run(self, *words, **options):
        return commands.run(*self.enter, *words, **options)

    def attempt(self, *words):
        return subprocess.run(
            [*self.enter, *words], capture_output=True, text=True, timeout=120
        )

    def domains(self):
        """Return the state of each domain, by its name."""
        rows = (file.read_text() for file in self.stages.glob("*.row"))
        found = (re.match(r"(.*?)( +\d+){3} +(\S{6}) ", row) for row in rows)
        return {match[1]: match[3] for match in found}

    def notes(self):
        return list((self.root / "run/xenbridge").glob("*s/*"))

    def set_free_memory(self, size):
        (self.stages / "info").write_text(
            f"free_memory : {size}\nxen_commandline : dom0_mem=512M\n"
        )

    def autostart_entries(self):
        """Return their paths, as the host sees them."""
        found = (
            self.root.glob(f"etc/{place}/*")
            for place in ("xen/auto", "libvirt/libxl/autostart")
        )
        return [f"/{p.relative_to(self.root)}" for each in found for p in each]

    def reboot(self):
        """Lose the guests and our part of /run. Return the failed starts."""
        self.daemon.kill()
        for row in self.stages.glob("*.row"):
            self.run("xl", "crash", row.stem)
        shutil.rmtree(self.root / "run/xenbridge")
        self.daemon.start()
        starts = (
            self.attempt("xl", "create", entry)
            for entry in self.autostart_entries()
        )
        return "".join(each.stderr for each in starts if each.returncode)

    def await_agent(self, is_hybrid):
        def is_up():
            time.sleep(0.5)
            return any(
                agent["alive"]
                and agent["configurations"].get("ovs_hybrid_plug", False)
                == is_hybrid
                for agent in tenants.call("GET", f"agents?host={self.name}")
            )

        self.agent.wait_for(is_up)

    @contextlib.contextmanager
    def held_at(self, stage):
        """Yield a function that waits until the toolstack is held there."""
        reached = self.stages / f"{stage}.reached"
        reached.unlink(missing_ok=True)
        with self._flag(f"{stage}.hold"):
            yield lambda: commands.wait_until(reached.exists, stage, 120)

    def release(self, stage):
        (self.stages / f"{stage}.hold").unlink()

    @contextlib.contextmanager
    def without(self, path):
        aside = (self.root / path).rename(self.root / "aside")
        try:
            yield
        finally:
            aside.rename(self.root / path)

    @contextlib.contextmanager
    def without_agent(self):
        with self._neutron.agent_dead(self):
            yield
        self.await_agent(is_hybrid=False)

    def failing_at(self, stage):
        return self._flag(f"{stage}.fail")

    def time_of(self, stage):
        return float((self.stages / f"{stage}.reached").read_text())

    @contextlib.contextmanager
    def lost(self):
        """Pull both of its cables."""
        for cable in self._cables:
            commands.run("ip", "link", "set", cable, "down")
        try:
            yield
        finally:
            for cable in self._cables:
                commands.run("ip", "link", "set", cable, "up")

    def processes(self, *wanted):
        """Return the ids of this host's processes with these arguments."""
        here = os.readlink(f"/proc/{self._holder.pid}/ns/uts")
        found = []
        for each in pathlib.Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                words = (each / "cmdline").read_text().split("\0")
                if {*wanted} <= {*words} and os.readlink(
                    each / "ns/uts"
                ) == here:
                    found.append(int(each.name))
        return found

    @contextlib.contextmanager
    def _flag(self, name):
        (self.stages / name).touch()
        try:
            yield
        finally:
            (self.stages / name).unlink(missing_ok=True)

    @contextlib.contextmanager
    def _cabled(self):
        management, data = self._cables
        for outer, inner in zip(self._cables, ("mgmt", "data"), strict=True):
            _ip(
                f"link add {outer} up mtu 1600 type veth "
                f"peer name {inner} mtu 1600 netns {self.namespace.name}"
            )
        _ip(f"link set {management} master mgmt")
        _ip(f"link set {data} arp off")
        self._neutron.ovs.vsctl("add-port", PHYSICAL_BRIDGE, data)
        with self.namespace.entered():
            _ip(f"addr add 198.18.0.{self.number}/24 dev mgmt")
            _ip("link set mgmt up")
            _ip("link set data arp off up")
            self.ovs.vsctl("add-port", PHYSICAL_BRIDGE, "data")
            self.tunnel_address = _end_tunnels(self.number)
        try:
            yield
        finally:
            self._neutron.ovs.vsctl("del-port", data)
            for cable in self._cables:
                _ip(f"link delete {cable}")

    def _furnish(self, key, neutron_url):
        etc = self.root / "etc"
        commands.run("cp", "--archive", "/etc/.", etc)
        shutil.rmtree(etc / "ssh")
        xens = pathlib.Path(os.environ["XENBRIDGE_XEN_SCRIPTS"], "etc/xen")
        shutil.copytree(xens, etc / "xen", dirs_exist_ok=True)
        for directory in (
            "lib",
            "log/xen",
            "run/sshd",
            "run/toolstack",
            "run/root",
        ):
            (self.root / directory).mkdir(parents=True)
        self.set_free_memory(8192)
        (self.root / "run/openvswitch").symlink_to(self.ovs.directory)
        auth = {"token": "any", "endpoint": neutron_url}
        cloud = {"auth_type": "admin_token", "auth": auth}
        public = key.with_suffix(".pub")
        files = {
            "etc/hosts": "127.0.0.1 localhost\n"
            "198.18.0.1 xen1\n198.18.0.2 xen2\n",
            "etc/nsswitch.conf": "passwd: files\nhosts: files\n",
            "etc/passwd": "root:*:0:0::/run/root:/bin/sh\n"
            "sshd:*:100:65534::/run/sshd:/bin/false\n",
            "etc/shadow": "",
            "etc/ssh/sshd_config": f"HostKey {key}\nStrictModes no\n"
            f"AuthorizedKeysFile {public}\n",
            "etc/ssh/ssh_config": f"IdentityFile {key}\nIdentitiesOnly yes\n"
            "IdentityAgent none\nKexAlgorithms curve25519-sha256\n",
            "etc/ssh/ssh_known_hosts": f"xen1,xen2 {public.read_text()}",
            "etc/openstack/clouds.yaml": json.dumps({"clouds": {"c": cloud}}),
            **{f"sbin/{name}": text for name, text in _PROGRAMS.items()},
        }
        for name, text in files.items():
            file = self.root / name
            file.parent.mkdir(exist_ok=True)
            # A link could lead out of the copy.
            file.unlink(missing_ok=True)
            file.write_text(text)
            file.chmod(0o755 if name.startswith("sbin") else 0o644)

    @contextlib.contextmanager
    def _own_files(self):
        words = ["unshare", "--mount", "--uts", "sh", "-ec", _MOUNTS, "sh"]
        holder = services.Service(
            "mounts", self.root, [*words, self.root, self.name]
        )
        with contextlib.ExitStack() as stack:
            with self.namespace.entered():
                self._holder = stack.enter_context(holder)
            holder.await_log("Mounted")
            self.enter = ["nsenter", f"--target={holder.pid}", "--net"]
            self.enter += ["--mount", "--uts", "env", "no_proxy=*"]
            self.enter.append(f"PATH=/usr/local/sbin:{os.environ['PATH']}")
            yield

    def _forget_agent(self):
        for agent in tenants.call("GET", f"agents?host={self.name}"):
            tenants.call("DELETE", f"agents/{agent['id']}")


@contextlib.contextmanager
def pair(neutron, agent_options=""):
    """Yield both hosts, and their relay to neutron."""
    key = pathlib.Path(tempfile.mkdtemp(), "key")
    commands.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    with contextlib.ExitStack() as stack:
        _ip("link add mgmt up address 02:00:00:00:00:fe type bridge")
        stack.callback(_ip, "link delete mgmt")
        _ip(f"addr add {CONTROLLER}/24 dev mgmt")
        neutron.end_tunnels_at(_end_tunnels(254))
        stack.callback(_ip, f"link set {PHYSICAL_BRIDGE} down")
        stack.callback(_ip, f"addr flush dev {PHYSICAL_BRIDGE}")
        api = stack.enter_context(relay.Relay(CONTROLLER))
        hosts = [
            stack.enter_context(
                XenHost(n, neutron).running(key, api.url, agent_options)
            )
            for n in (1, 2)
        ]
        for host in hosts:
            host.await_agent("iptables_hybrid" in agent_options)
        yield (*hosts, api)


def _end_tunnels(number):
    """OVN sends a migrating port's frames by tunnel, even on a VLAN."""
    address = f"{_TUNNELS}.{number}"
    _ip(f"addr add {address}/24 dev {PHYSICAL_BRIDGE}")
    _ip(f"link set {PHYSICAL_BRIDGE} up")
    return address


def _ip(words):
    commands.run("ip", *words.split())
