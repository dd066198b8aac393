# SPDX-License-Identifier: Apache-2.0
"""Nova's fake libvirt domain, taught what libvirt does with an interface.

The fake forgets most of each ``<interface>``. This one keeps it, and while
the domain runs has a stand-in guest's device wherever the XML says.
"""

import copy
import itertools
import uuid

from lxml import etree
from nova.tests.fixtures import libvirt as fakelibvirt

import os_vif_xenbridge
from os_vif_xenbridge.testing import guests

_numbers = itertools.count()


def address_for(mac):
    return f"10.0.0.{int(mac[-2:], 16)}"


class Nic:
    def __init__(self, element, hypervisor):
        self.element = element
        self.mac = element.find("mac").get("address")
        self.device = None
        self._hypervisor = hypervisor
        self._bridge = self._attribute("source", "bridge")
        self._on_ovs = self._attribute("virtualport", "type") == "openvswitch"
        if self._attribute("script", "path") == "vif-xenbridge":
            # The hotplug and cloud suites run that script itself.
            self._bridge = os_vif_xenbridge.interim_bridge_name(self._bridge)
            self._on_ovs = self._bridge in hypervisor.ovs.vsctl("list-br")

    def start(self):
        if self.element.get("type") not in ("bridge", "ethernet"):
            return
        self.device = guests.Device(
            self._attribute("target", "dev") or f"vnet{next(_numbers)}",
            self.mac,
            address_for(self.mac),
            host=self._hypervisor.namespace,
        )
        if self._on_ovs:
            given = self._attribute("virtualport/parameters", "interfaceid")
            ids = {"iface-id": given or str(uuid.uuid4())}
            self.device.attach(self._hypervisor.ovs, self._bridge, ids)
        elif self._bridge:
            self.device.enslave(self._bridge)
        else:
            self._reopen()

    def _reopen(self):
        """The userspace datapath misses a device recreated under one name."""
        for kind in ("none", '""'):
            self._hypervisor.ovs.vsctl(
                "set", "Interface", self.device.name, f"type={kind}"
            )

    def stop(self):
        device, self.device = self.device, None
        if device and self._on_ovs:
            self._hypervisor.ovs.vsctl("--if-exists", "del-port", device.name)
        if device and device.name in self._hypervisor.links():
            device.vanish()

    def describe(self):
        element = copy.deepcopy(self.element)
        if self.device and element.find("target") is None:
            etree.SubElement(element, "target", dev=self.device.name)
        etree.SubElement(element, "alias", name=f"net-{self.mac[-2:]}")
        if element.find("address") is None:
            slot = dict.fromkeys(("domain", "bus", "slot", "function"), "0x0")
            etree.SubElement(element, "address", type="pci", **slot)
        return element

    def _attribute(self, path, name):
        found = self.element.find(path)
        return None if found is None else found.get(name)


class Domain(fakelibvirt.Domain):
    def __init__(self, connection, xml, **kwargs):
        super().__init__(connection, xml, **kwargs)
        self.nics = {}
        for element in etree.fromstring(xml).iterfind("devices/interface"):
            self._add(element)

    def _add(self, element):
        nic = Nic(element, self._connection.hypervisor)
        self.nics[nic.mac] = nic
        return nic

    def createWithFlags(self, flags):
        for nic in self.nics.values():
            nic.start()
        super().createWithFlags(flags)

    def _stop_nics(self):
        for nic in self.nics.values():
            nic.stop()

    def destroy(self):
        self._stop_nics()
        super().destroy()

    def shutdown(self):
        self._stop_nics()
        super().shutdown()

    def managedSave(self, flags):
        self._stop_nics()
        self._state = fakelibvirt.VIR_DOMAIN_SHUTOFF
        super().managedSave(flags)

    def attachDeviceFlags(self, xml, flags):
        nic = self._add(etree.fromstring(xml))
        if flags & fakelibvirt.VIR_DOMAIN_AFFECT_LIVE:
            nic.start()

    def detachDeviceFlags(self, xml, flags):
        # There is one definition here, so it must outlast the persistent
        # detach that nova does first.
        if flags & fakelibvirt.VIR_DOMAIN_AFFECT_LIVE or not self.isActive():
            mac = etree.fromstring(xml).find("mac").get("address")
            self.nics.pop(mac).stop()

    def XMLDesc(self, flags):
        domain = etree.fromstring(super().XMLDesc(flags))
        devices = domain.find("devices")
        for forgetful in devices.findall("interface"):
            devices.remove(forgetful)
        devices.extend(nic.describe() for nic in self.nics.values())
        return etree.tostring(domain, encoding="unicode")

    def migrateToURI3(self, dconnuri, params, flags):
        destination = self._connection.migrates_to
        if destination is None:
            self.fail_job()
            return
        destination.defineXML(params["destination_xml"]).create()
        self.destroy()
        self.undefine()
        self.complete_job()

    def jobStats(self, flags=0):
        stats = super().jobStats(flags)
        # One migration's failure must not be taken for the next one's.
        if stats["type"] == fakelibvirt.VIR_DOMAIN_JOB_FAILED:
            self._job_type = fakelibvirt.VIR_DOMAIN_JOB_NONE
        return stats
