# SPDX-License-Identifier: Apache-2.0
"""A pool member's dom0: its own namespaces, Open vSwitch and sshd."""

import contextlib
import os
import pathlib
import re
import subprocess

from os_vif_xenbridge.testing import commands, namespaces, openvswitch
from tests.support import services
from tests.support.xapi import dom0, servers

PASSWORD = "it's $ecret"
CONTROL_MACHINE = "192.0.2.2"
MANAGEMENT = "management"
"""The Linux bridge that joins the control machine and the members."""

SWITCH = "switch"
"""The OVS bridge that plays the physical network."""

SYSTEMCTL = pathlib.Path(__file__).with_name("systemctl")

_BOOT = """
mount --bind etc /etc
mount --bind local /usr/local
mount -t tmpfs tmpfs /var/lib
mount -t tmpfs tmpfs /run
mkdir /run/sshd /var/lib/xcp
ln -s "$OVS" /run/openvswitch
ln -s "$PWD/xapi" /var/lib/xcp/xapi
for unit in /etc/systemd/system/*.enabled; do
    [ -e "$unit" ] && systemctl start "$(basename "$unit" .enabled)"
done
/usr/sbin/sshd -D -e -f "$PWD/sshd_config" &
wait
"""
_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"


class Member(dom0.Dom0):
    def __init__(self, xapi, number, directory, switch):
        super().__init__(
            openvswitch.OpenVSwitch(namespace=namespaces.Namespace())
        )
        self.name, self.address = f"xcp{number}", f"192.0.2.{10 + number}"
        self.root = directory / self.name
        self.ref = None
        self._xapi, self._switch = xapi, switch
        self._system = services.Service(
            "sshd",
            self.root,
            [
                *("unshare", "--mount", "--pid", "--fork", "--kill-child"),
                *("--mount-proc", "sh", "-c", _BOOT),
            ],
            OVS=self.ovs.directory,
            PATH=_PATH,
        )

    @contextlib.contextmanager
    def joined(self):
        self._install()
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.ovs)
            self._connect(stack)
            with self._xapi.lock:
                self.ref = self._xapi.add_host(self.name, self)
                self._xapi.hosts[self.ref]["address"] = self.address
                for nic in "eth0", "eth1":
                    self._xapi.add_nic(self.ref, nic)
                if self.ref != self._xapi.coordinator:
                    self._xapi.join(self.ref)
            stack.enter_context(
                servers.unix(self._xapi, self.ref, self.root / "xapi")
            )
            stack.callback(self._system.kill)
            self.start_system()
            yield self

    def start_system(self):
        self._system.log.write_text("")
        with self.ovs.namespace.entered():
            self._system.start()
        self._system.await_log("Server listening")

    def configure_sshd(self, first_line=""):
        (self.root / "sshd_config").write_text(
            f"{first_line}\nHostKey {self.root}/host_key\n"
            f"PermitRootLogin yes\nStrictModes no\n"
            f"PidFile none\nSetEnv PATH={_PATH}\n"
        )
        self._system.kill()

    def lose_power(self):
        self._system.kill()
        with self._xapi.lock:
            self._xapi.lose_host(self.ref)
        self.ovs.vswitchd.kill()

    def boot(self):
        self.ovs.vswitchd.start()
        self.start_system()
        with self._xapi.lock:
            self._xapi.boot_host(self.ref)

    def delete_bridges(self):
        steps = [("--", "del-br", name) for name in self.ovs.bridges()]
        self.ovs.vsctl(*sum(steps, ()))

    def run(self, *command):
        pid = self._system.pid
        (init,) = (
            pathlib.Path(f"/proc/{pid}/task/{pid}/children")
            .read_text()
            .split()
        )
        return subprocess.run(
            [
                "nsenter",
                "--target",
                init,
                "--mount",
                "--pid",
                "--net",
                *command,
            ],
            env={"PATH": _PATH},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )

    def run_hooks(self, name, vm_uuid):
        for script in sorted((self.root / "etc/xapi.d" / name).glob("*")):
            path = f"/etc/xapi.d/{name}/{script.name}"
            done = self.run(path, "-vmuuid", vm_uuid, "-reason", "source")
            if done.returncode:
                return done.returncode, done.stdout
        return 0, ""

    def files(self):
        """Return what the set-up may have changed."""
        return {
            str(path.relative_to(self.root)): path.read_bytes()
            for top in ("etc/xapi.d", "etc/systemd", "local", "home")
            for path in (self.root / top).rglob("*")
            if path.is_file() and not path.is_symlink() and path.stat().st_size
        }

    def _install(self):
        for name in "home", "local/bin":
            (self.root / name).mkdir(parents=True)
        etc, programs = self.root / "etc", self.root / "local/bin"
        commands.run("cp", "--archive", "/etc/.", etc)
        (programs / "python3").symlink_to(os.environ["XENBRIDGE_DOM0S_PYTHON"])
        (programs / "systemctl").symlink_to(SYSTEMCTL)
        digest = commands.run("openssl", "passwd", "-6", PASSWORD)
        for name, line in {
            "passwd": f"root:x:0:0::{self.root}/home:/bin/bash",
            "shadow": f"root:{digest}:20000::::::",
        }.items():
            text = (etc / name).read_text()
            (etc / name).write_text(re.sub(r"(?m)^root:.*", line, text))
        key = self.root / "host_key"
        commands.run("ssh-keygen", "-qt", "ed25519", "-N", "", "-f", key)
        self.configure_sshd()

    def _connect(self, stack):
        inside = self.ovs.namespace
        namespaces.set_sysctl("ipv6/conf/default/disable_ipv6", 1)
        for nic in "eth0", "eth1", "mgmt":
            cable = f"{self.name}-{nic}"
            commands.run(
                *("ip", "link", "add", cable, "up", "type", "veth"),
                *("peer", "name", nic, "netns", inside.name),
            )
            stack.callback(commands.run, "ip", "link", "delete", cable)
            inside.run("ip", "link", "set", nic, "up")
        inside.run("ip", "address", "add", f"{self.address}/24", "dev", "mgmt")
        commands.run(
            "ip", "link", "set", f"{self.name}-mgmt", "master", MANAGEMENT
        )
        self.plug_cable("eth0")

    def plug_cable(self, nic):
        self._switch.vsctl(
            "--may-exist", "add-port", SWITCH, f"{self.name}-{nic}"
        )
