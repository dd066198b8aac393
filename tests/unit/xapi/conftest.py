# SPDX-License-Identifier: Apache-2.0
"""The real `Host` and XenAPI client, with the fake XAPI and no socket."""

import contextlib
import copy

import pytest

from os_vif_xenbridge import backend, host, vifs
from os_vif_xenbridge.backend import Part
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.host import gates
from os_vif_xenbridge.model import naming, wiring
from os_vif_xenbridge.model.proof import SwitchEvidence
from os_vif_xenbridge.model.snapshot import HostSnapshot, Nic
from os_vif_xenbridge.testing import loading, ports
from os_vif_xenbridge.xapi.backend import XapiBackend
from tests.support.xapi import fake


class PaperSwitch:
    """Stands in for the OVS back end, by keeping a paper dom0's bridges."""

    def __init__(self, dom0):
        self._bridges = dom0.bridges

    def holds(self, nic):
        return True

    def evidence(self, nics, deadline):
        return dict.fromkeys(nics, SwitchEvidence(manager=None))

    def plug(self, nic, call):
        if nic.interim_bridge not in self._bridges:
            call.undo.append(lambda _: self.unplug(nic, call))
            self._bridges.add(nic.interim_bridge)

    def unplug(self, target, call):
        self._bridges.discard(naming.interim_bridge_name(target.port_id))

    def close(self):
        pass


class Member:
    """A host of the pool, and the plugin that looks after it."""

    def __init__(self, xapi, name):
        self.xapi = xapi
        self.ref = xapi.add_host(name)
        self.record = xapi.hosts[self.ref]
        self.dom0 = xapi.dom0[self.ref]
        self.configure()

    def configure(self, **options):
        defaults = {
            "xenapi_url": f"https://{self.record['address']}",
            "xenapi_password": fake.PASSWORD,
            "xenapi_host": self.record["uuid"],
        }
        self.settings = loading.settings(**defaults | options)
        self.host = host.Host(self.settings)
        self.backend = XapiBackend(self.settings, self.xapi.dial)
        self.host._xapi = self.backend
        switch = PaperSwitch(self.dom0)
        self.host._gates = gates.Gates(switch, None)
        self.host.backends = {Part.OVS: switch, Part.XAPI: self.backend}

    def nic(self, port):
        return vifs.wiring_for(port.vif, port.instance, self.settings)

    def plug(self, *ports):
        for port in ports:
            self.host.plug(self.nic(port))

    def unplug(self, *ports):
        for port in ports:
            self.host.unplug(
                backend.Target(port.id, wiring.Kind.OVS, port.instance.uuid)
            )

    def boot(self, vm, *ports):
        self.plug(*ports)
        self.xapi.start(vm, self.ref)

    def differences(self, port):
        nic = self.host.read_nic(self.nic(port), without=[Part.OVS])
        return nic.differences

    def snapshot(self, *ports, strays=()):
        """Return what XAPI adds to a snapshot of the whole host."""
        found = HostSnapshot(
            nics={port.id: Nic(self.nic(port)) for port in ports},
            strays=list(strays),
        )
        pool = self.backend.snapshot(Deadline.after(60), None)
        self.backend.describe(pool, found, Deadline.after(60))
        for nic in found.nics.values():
            found.update(nic, differences=self.backend.compare(pool, nic))
        return found


class Pool(fake.FakeXapi):
    """The fake, with shorthand for arranging and inspecting it."""

    def add_member(self, name):
        return Member(self, name)

    def add_instance(self, port, suffix="", **fields):
        instance = port.instance
        return self.add_vm(instance.name + suffix, instance.uuid, **fields)

    def network_of(self, port):
        return next(iter(self.networks.having(bridge=port.bridge)), None)

    def nics(self, vm):
        """Return the bridge of each of a VM's VIFs, by device number."""
        return {
            int(vif["device"]): self.networks[vif["network"]]["bridge"]
            for vif in map(self.vifs.get, self.vms[vm]["VIFs"])
        }

    def is_connected(self, vm, port):
        """Return True if the VM has one device on the interim bridge."""
        dom0 = self.dom0[self.vms[vm]["resident_on"]]
        macs = [
            backend.mac.lower()
            for vif, backend in dom0.plugged.items()
            if self.vifs[vif]["VM"] == vm and backend.bridge == port.bridge
        ]
        return macs == [port.mac] and port.bridge in dom0.bridges

    def state(self):
        dom0s = [(d.bridges, d.plugged) for d in self.dom0.values()]
        tables = [dict(t) for t in (self.vms, self.vifs, self.networks)]
        return copy.deepcopy((tables, dom0s))

    @contextlib.contextmanager
    def unchanged(self):
        before = self.state()
        yield
        assert self.state() == before

    def before(self, method, action):
        """Run `action` once, just ahead of the next call of a method."""
        actions = [action]

        def intercept(name, carry_out):
            if name == method and actions:
                actions.pop()()
            return carry_out()

        self.intercept = intercept

    def hold(self, operation, calls):
        """Begin an operation now, and end it after this many calls."""
        stack, end = contextlib.ExitStack(), len(self.calls) + calls
        stack.enter_context(operation)

        def intercept(name, carry_out):
            if len(self.calls) > end:
                stack.close()
            return carry_out()

        self.intercept = intercept


@pytest.fixture
def new_pool():
    return Pool


@pytest.fixture
def xapi():
    return Pool()


@pytest.fixture
def here(xapi):
    """The coordinator."""
    return xapi.add_member("here")


@pytest.fixture
def there(xapi, here):
    return xapi.add_member("there")


@pytest.fixture
def port():
    return ports.port()


@pytest.fixture
def vm(xapi, here, port):
    """The port's instance, halted and with no VIF."""
    return xapi.add_instance(port)


@pytest.fixture
def running(here, vm, port):
    """The same VM, plugged and started."""
    here.boot(vm, port)
    return vm


@pytest.fixture
def deadline():
    return Deadline.after(60)
