# SPDX-License-Identifier: Apache-2.0
"""The compute host: nova-compute and neutron's agent in a Xen dom0."""

import hashlib
import json
import time

from os_vif_xenbridge.testing import commands
from tests.cloud import controller
from tests.xen import machine

MANAGEMENT = "management"
TRUNK = "trunk"
# One CPU: QEMU 7.2's instruction counting can starve a second one for ever.
HARDWARE = machine.Hardware(
    cpus=1, memory_mb=6144, dom0_mb=3072, taps=(MANAGEMENT, TRUNK)
)

_NOVA_LOG = "/var/lib/nova/compute.log"
_AGENT_LOG = "/var/log/neutron-agent.log"

# What a distribution's packages of nova and neutron would have done.
_PACKAGING = """
useradd --system --create-home --home-dir /var/lib/nova --groups libvirt nova
install -d -o nova /var/lib/nova/instances
mkdir -p /var/lib/neutron /etc/neutron
cp -r /usr/local/etc/nova /etc
echo 'nova ALL = (root) NOPASSWD: /usr/local/bin/nova-rootwrap' \
    '/etc/nova/rootwrap.conf *' >/etc/sudoers.d/nova
"""


def await_slowly(condition, what):
    """Every question takes the processor from the emulator."""

    def after_a_pause():
        return condition() or time.sleep(3)

    return commands.wait_until(after_a_pause, what, machine.PATIENCE)


class Dom0(machine.Machine):
    def set_up(self, wheel):
        self.run("systemctl", "is-system-running", "--wait")
        self.install(wheel)
        self.run("sh", "-ec", _PACKAGING)
        self.ip(
            "address add 192.0.2.2/24 dev eth0",
            "link set eth0 up",
            "link set eth1 mtu 9000 up",
        )
        self.vsctl(
            *("add-br", "br-phys", "--", "add-port", "br-phys", "eth1"),
            *("--", "set-manager", "ptcp:6640:127.0.0.1"),
        )
        for project, *names in (
            ("nova", "xen-host", "nova-compute"),
            ("neutron", "neutron-agent"),
        ):
            path = f"/etc/{project}/{project}.conf"
            self.write(path, controller.configuration(*names))

    def start_services(self):
        self.run("systemctl", "start", "libvirtd")
        self.run("systemd-run", "--unit=agent", "neutron-openvswitch-agent")
        self.run("systemd-run", "--unit=nova", "--uid=nova", "nova-compute")
        self._await_log("agent", _AGENT_LOG, "rpc_loop - iteration:1 started")
        self._await_log("nova", _NOVA_LOG, "Created resource provider")

    def restart_nova_compute(self):
        """Return once it has plugged every guest's ports again."""
        done = "Looking for unclaimed instances"
        starts = self._count(_NOVA_LOG, done)
        self.run("systemctl", "restart", "nova")
        self._await_log("nova", _NOVA_LOG, done, starts + 1)

    def await_idle_agent(self):
        """Let three passes go by that find nothing to do."""
        idle = "completed.*'added': 0, 'updated': 0, 'removed': 0"
        passes = self._count(_AGENT_LOG, idle)
        self._await_log("agent", _AGENT_LOG, idle, passes + 3)

    def _await_log(self, unit, log, pattern, times=1):
        def has_logged():
            self.run("systemctl", "is-active", unit)
            return self._count(log, pattern) >= times

        await_slowly(has_logged, f"{unit} to log {pattern!r}")

    def _count(self, log, pattern):
        return int(self.attempt("grep", "-cE", pattern, log).stdout or 0)

    def nova_log(self):
        return self.run("cat", _NOVA_LOG)

    def virsh(self, *arguments, stdin=b""):
        command = "virsh", "--keepalive-interval=0", "--connect=xen:///system"
        return self.run(*command, *arguments, stdin=stdin)

    def xenbridge(self, verb):
        """Return the exit status and the table."""
        done = self.attempt("xenbridge", verb, "--format", "json")
        return done.returncode, json.loads(done.stdout)

    def copy_image(self, image, path):
        """Nova keeps a raw copy of each image that it has booted."""
        image_id = controller.ask("image", "show", image)["id"]
        cached = hashlib.sha1(image_id.encode()).hexdigest()
        self.run("cp", f"/var/lib/nova/instances/_base/{cached}", path)

    def holdings(self):
        """Name all that a guest might leave behind."""
        listings = {
            "domains": "virsh --connect=xen:///system list --all --name",
            "files": "ls -d /var/lib/nova/instances/*-*",
            "xenstore": "xenstore-list /local/domain",
        }
        return self.inventory() | {
            what: self.attempt("sh", "-c", command).stdout.split()
            for what, command in listings.items()
        }

    def save_logs(self, logs):
        (logs / "journal.log").write_text(self.journal())
        for name, path in (("nova-compute", _NOVA_LOG), ("agent", _AGENT_LOG)):
            (logs / f"{name}.log").write_text(self.attempt("cat", path).stdout)
