# SPDX-License-Identifier: Apache-2.0
"""The fake's pool: PIFs, placement, HA, messages and the SDN controller."""

from __future__ import annotations

import threading
import time

from tests.support.xapi import lifecycle
from tests.support.xapi.database import NULL, Record, Refusal, Table


class Pool(lifecycle.Lifecycle):
    def __init__(self) -> None:
        super().__init__()
        self.pools = Table("pool")
        self.pools.add(other_config={})
        self.tunnels = Table("tunnel")
        self.messages = Table("message")
        self.has_sdn_controller = False
        self.has_coordinator = threading.Event()
        """While it is clear, every call hangs."""

        self.has_coordinator.set()

    @property
    def tables(self) -> list[Table]:
        return [
            self.pools,
            self.hosts,
            self.pifs,
            self.networks,
            self.vifs,
            self.vms,
        ]

    def add_nic(self, host: str, device: str) -> str:
        """Add ``eth<n>``, which has the network and bridge ``xenbr<n>``."""
        bridge = device.replace("eth", "xenbr")
        if not self.networks.having(bridge=bridge):
            self.networks[self.add_network()].update(
                bridge=bridge,
                name_label=f"Pool-wide network associated with {device}",
            )
        (network,) = self.networks.having(bridge=bridge)
        pif = self._add_pif(
            host, network, device=device, management=device == "eth0"
        )
        self._plug_pif(pif)
        return pif

    def join(self, host: str) -> None:
        """Give a new member the tunnel PIFs that the coordinator has."""
        (transport,) = self.pifs.having(host=host, management=True)
        for pif in self.pifs.having(host=self.coordinator, device="tunnel"):
            self.create_tunnel(transport, self.pifs[pif]["network"], "gre")

    def create_tunnel(
        self, transport: str, network: str, protocol: str
    ) -> str:
        """It builds no tunnel: only a bridge with no ports."""
        host = self.pifs[transport]["host"]
        if not self.networks[network]["managed"]:
            raise Refusal("NETWORK_UNMANAGED", network)
        if found := self.pifs.having(host=host, network=network):
            raise Refusal("NETWORK_ALREADY_CONNECTED", host, found[0])
        pif = self._add_pif(host, network, device="tunnel")
        tunnel = self.tunnels.add(access_PIF=pif, protocol=protocol)
        self.pifs[pif]["tunnel_access_PIF_of"] = [tunnel]
        self._plug_pif(pif)
        return tunnel

    def destroy_tunnel(self, tunnel: str) -> None:
        pif = self.tunnels[tunnel]["access_PIF"]
        network = self.networks[self.pifs[pif]["network"]]
        self.dom0[self.pifs[pif]["host"]].delete_bridge(network["bridge"])
        network["PIFs"].remove(pif)
        del self.pifs[pif], self.tunnels[tunnel]

    def create_bond(
        self, network: str, members: list[str], mac: str, mode: str
    ) -> str:
        """The members' bridges go, with whatever is on them."""
        host, bond = self.pifs[members[0]]["host"], f"OpaqueRef:{members[0]}"
        is_management = any(self.pifs[pif]["management"] for pif in members)
        for pif in map(self.pifs.get, members):
            self.dom0[host].delete_bridge(
                self.networks[pif["network"]]["bridge"]
            )
            pif.update(bond_slave_of=bond, management=False)
        master = self._add_pif(
            *(host, network),
            device="bond0",
            management=is_management,
            bond_master_of=[bond],
        )
        self._plug_pif(master)
        # The tunnels move to the bond, with new PIFs.
        for ref in self.pifs.having(host=host, device="tunnel"):
            pif = self.pifs.pop(ref)
            self.networks[pif["network"]]["PIFs"].remove(ref)
            del self.tunnels[pif["tunnel_access_PIF_of"][0]]
            self.create_tunnel(master, pif["network"], "gre")
        return bond

    def boot_host(self, host: str) -> None:
        """Do as XAPI does at boot. A tunnel's bridge comes on demand."""
        for pif in self.pifs.having(host=host, bond_slave_of=NULL):
            if self.pifs[pif]["device"] != "tunnel":
                self._plug_pif(pif)
        self.restart_agent(host)
        self.hosts[host]["enabled"] = True
        for vm, record in self.vms.items():
            is_wanted = record["other_config"].get("auto_poweron") == "true"
            if is_wanted and record["power_state"] == "Halted":
                self.start(vm, host)

    def lose_host(self, host: str) -> None:
        """It has lost its power. HA starts its protected VMs elsewhere."""
        guests = self.vms.having(resident_on=host, is_control_domain=False)
        self.hosts[host]["enabled"] = False
        self.reboot_host(host)
        if host == self.coordinator:
            self.coordinator = self.hosts.having(enabled=True)[0]
        for vm in guests:
            if self.ha_enabled and self.vms[vm]["ha_restart_priority"]:
                self.start_anywhere(vm)

    def restart_agent(self, host: str) -> None:
        if self.has_sdn_controller:
            self.dom0[host].reset()

    def set_sdn_controller(self, is_present: bool) -> None:
        self.has_sdn_controller = is_present
        for dom0 in self.dom0.values():
            dom0.reset()

    def start_anywhere(self, vm: str) -> None:
        self.start(vm, self._choose_host())

    def evacuate(self, host: str) -> None:
        for vm in self.vms.having(resident_on=host, is_control_domain=False):
            self.migrate(vm, self._choose_host(other_than=host))

    def assert_agile(self, vm: str) -> None:
        for vif in self.vms[vm]["VIFs"]:
            if not self.is_shared(network := self.vifs[vif]["network"]):
                code = "HA_CONSTRAINT_VIOLATION_NETWORK_NOT_SHARED"
                raise Refusal(code, network)

    def set_ha_restart_priority(self, vm: str, priority: str) -> None:
        if self.ha_enabled and priority == "restart":
            self.assert_agile(vm)
        self.vms[vm]["ha_restart_priority"] = priority

    def create_message(
        self, name: str, priority: str, cls: str, obj_uuid: str, body: str
    ) -> str:
        if not self.vms.having(uuid=obj_uuid):
            raise Refusal("UUID_INVALID", cls, obj_uuid)
        return self.messages.add(
            name=name,
            priority=priority,
            cls=cls,
            obj_uuid=obj_uuid,
            body=body,
            timestamp=f"{time.time():.3f}",
        )

    def messages_of(self, cls: str, uuid: str, since: object) -> Record:
        found = self.messages.having(cls=cls, obj_uuid=uuid)
        return {ref: self.messages[ref] for ref in found}

    def _choose_host(self, other_than: str = NULL) -> str:
        """Take the emptiest. XAPI assumes that any bridge is everywhere."""
        hosts = [h for h in self.hosts.having(enabled=True) if h != other_than]
        return min(hosts, key=lambda h: len(self.vms.having(resident_on=h)))

    def _add_pif(self, host: str, network: str, **fields: object) -> str:
        usual = {
            "management": False,
            "VLAN": "-1",
            "bond_slave_of": NULL,
            "bond_master_of": [],
            "tunnel_access_PIF_of": [],
        }
        pif = self.pifs.add(host=host, network=network, **usual | fields)
        self.networks[network]["PIFs"].append(pif)
        return pif

    def _plug_pif(self, ref: str) -> None:
        pif = self.pifs[ref]
        self._add_bridge(pif["network"], pif["host"])
        nics = [
            each["device"]
            for each in self.pifs.values()
            if each["bond_slave_of"] in pif["bond_master_of"]
        ]
        if pif["device"] != "tunnel":
            bridge = self.networks[pif["network"]]["bridge"]
            self.dom0[pif["host"]].add_nics(bridge, nics or [pif["device"]])
