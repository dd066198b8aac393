# SPDX-License-Identifier: Apache-2.0
"""A pool, its control machine, and the page that an operator follows."""

import contextlib
import itertools
import os
import pathlib
import re
import shlex
import shutil
import signal

from os_vif_xenbridge.testing import commands, guests
from tests.neutron import tenants
from tests.neutron.pool import members
from tests.support import command, etc, services, traffic
from tests.support.xapi import fake

PAGE = pathlib.Path(__file__).parents[3] / "docs/xcp-ng.md"
UNIT = "xenbridge.service"

_NEUTRON = "http://127.0.0.1:9696"
_STATE = pathlib.Path("/run", UNIT)
_CLOUDS = """\
clouds:
  cloud:
    auth_type: admin_token
    auth: {{token: {token}, endpoint: "{endpoint}"}}
"""


def page_blocks():
    found = re.findall(r"(?ms)^```sh\n(.*?)^```", PAGE.read_text())
    names = "setup", "vm", "look", "remove"
    return dict(zip(names, map(str.splitlines, found), strict=True))


class Network:
    """One of neutron's, with a machine on the physical network.

    :param end: of the addresses that neutron picks from, at random. Those
        above it are left to tests. A stand-in's own stack knows only a /24.
    """

    def __init__(self, switch, name, vlan, end="203.0.113.249", **fields):
        segment = {"network_type": "vlan", "physical_network": "physnet"}
        segment["segmentation_id"] = vlan
        fields |= {f"provider:{key}": value for key, value in segment.items()}
        self.name, self.vlan = name, vlan
        self.id = tenants.create("networks", "network", name=name, **fields)[
            "id"
        ]
        tenants.create(
            *("subnets", "subnet"),
            network_id=self.id,
            ip_version=4,
            cidr="203.0.112.0/22",
            gateway_ip="203.0.113.1",
            allocation_pools=[{"start": "203.0.113.2", "end": end}],
        )
        self.peer = guests.neighbour(
            switch, vlan, "203.0.113.1", bridge=members.SWITCH
        )

    def offer(self):
        tenants.call(
            "PUT", f"networks/{self.id}/tags", {"tags": ["xenbridge"]}
        )


class VM:
    def __init__(self, pool, ref):
        self.ref = ref
        self.uuid = pool.xapi.vms[ref]["uuid"]
        self._pool = pool

    @property
    def record(self):
        return self._pool.xapi.vms[self.ref]

    @property
    def vif(self):
        return self.record["VIFs"][0]

    @property
    def member(self):
        return self._pool.xapi.dom0[self.record["resident_on"]]

    @property
    def devices(self):
        return self.member.devices_of(self.uuid)

    @property
    def port(self):
        return next(
            iter(tenants.call("GET", f"ports?device_id={self.uuid}")), None
        )

    @property
    def endpoint(self):
        port = commands.wait_until(lambda: self.port, "the VM's port", 60)
        return traffic.Endpoint(
            port["mac_address"], port["fixed_ips"][0]["ip_address"]
        )

    @property
    def messages(self):
        found = self._pool.api.message.get("VM", self.uuid, "")
        return [each["body"] for each in found.values()]

    def await_message(self, text):
        commands.wait_until(lambda: text in " ".join(self.messages), text, 60)

    def start(self, member):
        self._pool.api.VM.start_on(self.ref, member.ref, False, False)
        return self

    def migrate(self, member):
        self._pool.api.VM.pool_migrate(self.ref, member.ref, {})


class Pool:
    def __init__(self, directory, switch):
        self.xapi = fake.FakeXapi()
        self.xapi.seconds_of_a_copy = 1
        self.members = []
        self.switch = switch
        self.xenbridge = command.Command(None)
        self._directory = directory
        self._stack = contextlib.ExitStack()
        self._numbers = itertools.count(1)

    def __enter__(self):
        """Make this machine the control machine, as the page asks for it."""
        stack, root = (
            self._stack,
            self._stack.enter_context(etc.private_copy()),
        )
        for name in "neutron", "openstack":
            (root / name).mkdir(exist_ok=True)
        shutil.copy(
            pathlib.Path(tenants.__file__).with_name("neutron.conf"),
            root / "neutron",
        )
        self.use_token("service")
        os.makedirs("/run/systemd/system", exist_ok=True)
        self.switch.add_bridge(members.SWITCH)
        stack.callback(self.switch.vsctl, "del-br", members.SWITCH)
        bridge = members.MANAGEMENT
        commands.run("ip", "link", "add", bridge, "up", "type", "bridge")
        stack.callback(commands.run, "ip", "link", "delete", bridge)
        commands.run(
            "ip",
            "address",
            "add",
            f"{members.CONTROL_MACHINE}/24",
            "dev",
            bridge,
        )
        return self

    def __exit__(self, *exception):
        with self._stack:
            self.systemctl("stop")
            _STATE.with_suffix(".service.log").unlink(missing_ok=True)

    @property
    def api(self):
        """What Xen Orchestra and ``xe`` use."""
        return self.xapi.session().xenapi

    def use_token(self, token, endpoint=_NEUTRON):
        text = _CLOUDS.format(token=token, endpoint=endpoint)
        pathlib.Path("/etc/openstack/clouds.yaml").write_text(text)

    def add_member(self):
        member = members.Member(
            self.xapi, next(self._numbers), self._directory, self.switch
        )
        self.members.append(self._stack.enter_context(member.joined()))
        return member

    def follow(self, block, **values):
        """Run a block of the page, and return what each command prints."""
        lines = page_blocks()[block]
        for name, value in values.items():
            lines = [line.replace(f"={name}", f"={value}") for line in lines]
        return [self._run(*shlex.split(line)) for line in lines]

    def _run(self, program, *words):
        if program == "xenbridge":
            return self.xenbridge(*words, stdin=f"{members.PASSWORD}\n").stdout
        if program == "openstack":
            # That token is of the networks' project.
            login = "--os-cloud=cloud", "--os-token=admin"
            return commands.run(program, *login, *words)
        verb, *pairs = words
        named, api = dict(pair.split("=", 1) for pair in pairs), self.api
        vm = api.VM.get_by_uuid(named.get("vm-uuid") or named["uuid"])
        if verb == "vif-create":
            network = api.network.get_by_uuid(named["network-uuid"])
            return self.add_vif(vm, network, named["device"])
        if verb == "vm-param-add":
            return getattr(api.VM, f"add_{named['param-name']}")(
                vm, named["param-key"]
            )
        return {"vm-start": api.VM.start}[verb](vm, False, False)

    def waiting_network(self, network):
        def found():
            refs = self.api.network.get_by_name_label(network.name)
            return [ref for ref in refs if self.xapi.is_shared(ref)]

        return commands.wait_until(found, f"network {network.name}", 60)[0]

    def new_vm(self, name, network=None, *tags, mac=""):
        with self.xapi.lock:
            vm = VM(self, self.xapi.add_vm(name, tags=[*tags]))
        if network:
            self.add_vif(vm.ref, self.waiting_network(network), mac=mac)
        return vm

    def add_vif(self, vm, network, device="0", mac=""):
        fields = {"VM": vm, "network": network, "device": device, "MAC": mac}
        fields |= {"MTU": "1500", "other_config": {}}
        fields |= {"qos_algorithm_type": "", "qos_algorithm_params": {}}
        return self.api.VIF.create(fields)

    def destroy(self, *vms):
        for vm in vms:
            if vm.record["power_state"] != "Halted":
                self.api.VM.hard_shutdown(vm.ref)
            self.api.VM.destroy(vm.ref)

    def await_status(self):
        def is_well():
            self.last_status = self.xenbridge.attempt("status")
            return self.last_status.returncode == 0

        for member in self.members:
            commands.wait_until(
                lambda m=member: has_agent(m), f"{member.name}'s agent", 120
            )
        with contextlib.suppress(commands.RigError):
            commands.wait_until(is_well, "status", 60)
        assert self.last_status.returncode == 0, self.last_status

    def systemctl(self, verb):
        commands.run(members.SYSTEMCTL, verb, UNIT)

    @property
    def daemon_pid(self):
        return int(_STATE.with_suffix(".service.pid").read_text())

    @property
    def log(self):
        path = _STATE.with_suffix(".service.log")
        return services.tail(path, 10**6) if path.exists() else ""

    @contextlib.contextmanager
    def frozen_after_the_hook(self):
        """A move must then need neither the daemon nor the agents."""
        group = self.daemon_pid
        self.xapi.after_hooks = lambda: os.killpg(group, signal.SIGSTOP)
        try:
            yield
        finally:
            self.xapi.after_hooks = lambda: None
            os.killpg(group, signal.SIGCONT)

    @contextlib.contextmanager
    def control_machine_down(self):
        """It falls silent, with its connections open, and later boots."""
        os.killpg(self.daemon_pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.killpg(self.daemon_pid, signal.SIGKILL)
            self.systemctl("restart")


def has_agent(member):
    found = "--bare", "--columns=is_connected", "list", "Controller"
    return "true" in member.ovs.vsctl(*found)
