# SPDX-License-Identifier: Apache-2.0
"""The compute host: nova-compute and neutron's agent in a Xen dom0."""

import contextlib
import json
import os
import pathlib
import re
import time

from os_vif_xenbridge.testing import commands
from tests.cloud import boot_watchdog, controller
from tests.xen import machine

HOSTS = {"alpha": "192.0.2.2", "beta": "192.0.2.3", "debian": "192.0.2.4"}
INSTANCES = "/var/lib/nova/instances"
NOVA = "nova-compute"
AGENT = "neutron-openvswitch-agent"

_DOCS = pathlib.Path(__file__).parents[2] / "docs"
_NOVA_LOG = f"/var/log/nova/{NOVA}.log"
_AGENT_LOG = f"/var/log/neutron/{AGENT}.log"

# What a distribution's packages of nova and neutron would have done.
_PACKAGING = f"""
useradd --uid 500 --create-home --home-dir /var/lib/nova --groups libvirt nova
install -d -o nova {INSTANCES} /var/log/nova
mkdir -p /var/lib/neutron /var/log/neutron /etc/neutron
cp -r /usr/local/etc/nova /etc
echo 'nova ALL = (root) NOPASSWD: /usr/local/bin/nova-rootwrap' \\
    '/etc/nova/rootwrap.conf *' >/etc/sudoers.d/nova
cd /etc/systemd/system
printf '[Service]\\nExecStart={AGENT}\\n' >{AGENT}.service
# As it stops, nova 34 waits for its own libvirt threads, which never end.
printf '[Service]\\nUser=nova\\nTimeoutStopSec=5\\nExecStart=%s %s %s\\n' \\
    {NOVA} \\
    --config-file=/etc/nova/nova.conf \\
    --config-file=/etc/nova/nova-compute.conf >{NOVA}.service
printf '[DEFAULT]\\ncompute_driver=xenbridge.XenDriver\\n' \\
    >/etc/nova/nova-compute.conf
xenbridge install
"""

retries = []
"""Why the rig has had to reset each guest."""
_powered_on = []


def await_slowly(condition, what):
    """Every question takes the processor from the emulator."""

    def after_a_pause():
        for host in _powered_on:
            host.reset_hung_guests()
        return condition() or time.sleep(2)

    return commands.wait_until(after_a_pause, what, machine.PATIENCE)


def guides_commands(containing, page="nova-on-xen.md"):
    """Return the block of commands in a page that has this text."""
    text = (_DOCS / page).read_text()
    blocks = re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
    (block,) = (block for block in blocks if containing in block)
    return block


class Dom0(machine.Machine):
    """Nova and neutron come from their wheels."""

    IMAGE = "image"
    USER = "admin"

    def __init__(self, emulator, name):
        super().__init__(emulator)
        self.name = name
        self.address = HOSTS[name]
        self._boots = boot_watchdog.BootWatchdog(
            emulator.logs / "dom0.log", self._has_used_xenstore
        )
        _powered_on.append(self)

    def close(self):
        _powered_on.remove(self)
        super().close()

    def reset_hung_guests(self):
        for domid, place in self._boots.newly_hung():
            reset = "xl", "qemu-monitor-command", domid, "system_reset"
            # That fails for a domain that a test has destroyed meanwhile.
            if self.attempt(*reset).returncode == 0:
                retries.append(
                    f"domain {domid} on {self.name} hung in its {place}"
                )

    def _has_used_xenstore(self, domid):
        # The toolstack makes this key empty. Linux fills it before init runs.
        key = f"/local/domain/{domid}/control/feature-poweroff"
        return self.attempt("xenstore-read", key).stdout.strip() == "1"

    def set_up(self, wheel):
        self.await_boot()
        self.run("hostname", self.name)
        self.write("/etc/hostname", self.name)
        hosts = {"localhost": "127.0.0.1", **HOSTS}
        self.write(
            "/etc/hosts", "".join(f"{ip} {n}\n" for n, ip in hosts.items())
        )
        self.install_packages(wheel)
        _, trunk = self._cards()
        self.vsctl("add-br", "br-phys", "--", "add-port", "br-phys", trunk)
        self.run("sh", "-ec", guides_commands("set-manager"))
        self.start_services()

    def install_packages(self, wheel):
        self.install(wheel)
        self.run("sh", "-ec", _PACKAGING)
        self.write("/etc/nova/nova.conf", self.configuration("nova-compute"))
        self.write(
            "/etc/neutron/neutron.conf", self.configuration("neutron-agent")
        )

    def configuration(self, file):
        return controller.configuration(
            file, user=self.USER, name=self.name, address=self.address
        )

    def _cards(self):
        """Name both. A recent QEMU gives dom0 a third, which may be eth0."""
        names = {link["address"]: name for name, link in self.links().items()}
        return [names[self.emulator.hardware.mac(card)] for card in (0, 1)]

    def start_services(self):
        management, trunk = self._cards()
        self.ip(
            f"address add {self.address}/24 dev {management}",
            f"link set {management} up",
            f"link set {trunk} mtu 9000 up",
        )
        self.run("systemctl", "start", "--no-block", "libvirtd", NOVA)

    def start_agent(self):
        # Dom0's clock lags, and neutron drops reports from before its start.
        self.run("date", f"--set=@{time.time():.0f}")
        # A call that it made before neutron runs would wait for ten minutes.
        self.run("systemctl", "start", AGENT)

    def await_services(self):
        self.start_agent()
        self._await_log(AGENT, _AGENT_LOG, "rpc_loop - iteration:1 started")
        self._await_log(NOVA, _NOVA_LOG, "Created resource provider")
        agents = f"/v2.0/agents?host={self.name}"
        await_slowly(
            lambda: controller.get("network", agents)["agents"],
            "the agent's first report",
        )

    def use_firewall(self, driver):
        started = "rpc_loop - iteration:1 started"
        starts = self._count(_AGENT_LOG, started)
        change = f"s/^firewall_driver.*/firewall_driver = {driver}/"
        self.run("sed", "-i", change, "/etc/neutron/neutron.conf")
        self.run("systemctl", "restart", AGENT)
        self._await_log(AGENT, _AGENT_LOG, started, starts + 1)

    def lose_power(self):
        # Its file system has no journal.
        self.run("sync")
        self.emulator.expect_silence()
        self.emulator.monitor("stop")
        _powered_on.remove(self)

    def regain_power(self):
        self._boots.forget_domains()
        _powered_on.append(self)
        self.emulator.monitor("system_reset")
        self.emulator.monitor("cont")
        self.await_boot()

    @contextlib.contextmanager
    def starting_nova_compute(self):
        """End once it has cleaned up, and plugged its guests' ports again."""
        done = "Looking for unclaimed instances"
        starts = self._count(_NOVA_LOG, done)
        yield
        self._await_log(NOVA, _NOVA_LOG, done, starts + 1)

    @contextlib.contextmanager
    def without_nova_compute(self):
        with self.starting_nova_compute():
            self.run("systemctl", "stop", NOVA)
            try:
                yield
            finally:
                self.run("systemctl", "start", NOVA)

    def await_idle_agent(self):
        """Let three passes go by that find nothing to do."""
        idle = "completed.*'added': 0, 'updated': 0, 'removed': 0"
        passes = self._count(_AGENT_LOG, idle)
        self._await_log(AGENT, _AGENT_LOG, idle, passes + 3)

    def _await_log(self, unit, log, pattern, times=1):
        def has_logged():
            # Each command costs dom0 time, so it waits there.
            wait = 'grep -Em "$2" "$1" < <(timeout 10 tail -Fn+1 "$3" 2>&-)'
            self.attempt("bash", "-c", wait, "-", pattern, times, log)
            state = self.attempt("systemctl", "is-failed", unit)
            assert state.returncode, self.attempt("tail", log).stdout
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

    def holdings(self):
        """Name all that a guest might leave behind."""
        listings = {
            "domains": "virsh --connect=xen:///system list --all --name",
            "files": f"ls -d {INSTANCES}/*-*",
            "xenstore": "xenstore-list /local/domain",
        }
        return self.inventory() | {
            what: self.attempt("sh", "-c", command).stdout.split()
            for what, command in listings.items()
        }

    def save_logs(self):
        logs = self.emulator.logs
        if (logs / "frozen.log").exists():
            return
        (logs / "journal.log").write_text(self.journal())
        for name, path in ((NOVA, _NOVA_LOG), (AGENT, _AGENT_LOG)):
            (logs / f"{name}.log").write_text(self.attempt("cat", path).stdout)


class DebianDom0(Dom0):
    """Nova and neutron are Debian's own packages, under AppArmor."""

    IMAGE = "debian"
    USER = controller.SERVICE_USER

    def shell(self, commands):
        """Run them as an operator would, in a clone."""
        script = f"export DEBIAN_FRONTEND=noninteractive; cd /root\n{commands}"
        return self.run("sh", "-ec", script)

    def install_packages(self, wheel):
        self.run("apparmor_parser", "/etc/apparmor.d/usr.sbin.libvirtd")
        self.run("mkdir", "/root/dist")
        for deb in pathlib.Path(os.environ["XENBRIDGE_DEBS"]).glob("*.deb"):
            self.write(f"/root/dist/{deb.name}", deb.read_bytes())
        self.write("/etc/apt/apt.conf.d/yes", 'APT::Get::Assume-Yes "true";')
        self.shell(guides_commands("apt install"))
        # Later lines win, so whatever else Debian sets stays in force.
        for path, file in (
            ("/etc/nova/nova.conf", "nova-compute"),
            (
                "/etc/neutron/plugins/ml2/openvswitch_agent.ini",
                "neutron-agent",
            ),
        ):
            text = self.configuration(file).replace("root_helper = env", "")
            self.run("tee", "--append", path, stdin=text.encode())
