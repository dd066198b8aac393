# SPDX-License-Identifier: Apache-2.0
"""The fake's networks and VIFs. XAPI's checks come in XAPI's order."""

from __future__ import annotations

import dataclasses
import itertools
import re
import secrets

from tests.support.xapi import database, records, tasks
from tests.support.xapi.database import Record, Refusal, Table
from tests.support.xapi.dom0 import Backend, PaperDom0

_MAC = re.compile(r"[0-9a-f]{2}(:[0-9a-f]{2}){5}", re.IGNORECASE)
_STOPS = {"clean_shutdown", "hard_shutdown", "suspend", "pause"}
_RESERVED_PREFIXES = ("xen", "xapi", "vif", "tap", "eth")


@dataclasses.dataclass
class Guest:
    """How the system inside a VM behaves."""

    has_pv_drivers: bool = True
    can_hotplug: bool = True
    releases_nics: bool = True
    answers: bool = True
    """If not, a clean unplug waits for it until the task is cancelled."""


class Networking(tasks.Tasks):
    def __init__(self) -> None:
        super().__init__()
        self.hosts = Table("host")
        self.networks = Table("network")
        self.vifs = Table("VIF")
        self.vms = Table("VM")
        self.pifs = Table("PIF")
        self.dom0: dict[str, PaperDom0] = {}
        """By the host's reference."""
        self.guests: dict[str, Guest] = {}
        """By the VM's reference."""
        self.most_vifs = 16
        self.ha_enabled = False
        self._bridge_numbers = itertools.count()

    def create_network(self, record: Record) -> str:
        database.require(record, "other_config")
        bridge = record.get("bridge", "")
        if len(bridge) > 15 or bridge.startswith(_RESERVED_PREFIXES):
            raise Refusal("INVALID_VALUE", "bridge", bridge)
        if self.networks.having(bridge=bridge):
            raise Refusal("BRIDGE_NAME_EXISTS", bridge)
        mtu = int(record.get("MTU", 0))
        return self.networks.add(
            **records.NETWORK,
            name_label=record.get("name_label", ""),
            name_description=record.get("name_description", ""),
            bridge=bridge or f"xapi{next(self._bridge_numbers)}",
            managed=record.get("managed", True),
            MTU=str(mtu if mtu > 0 else 1500),
            other_config=dict(record["other_config"]),
            default_locking_mode="unlocked",
            VIFs=[],
            PIFs=[],
        )

    def destroy_network(self, network: str) -> None:
        vifs = list(self.networks[network]["VIFs"])
        if busy := [v for v in vifs if self.vifs[v]["currently_attached"]]:
            raise Refusal("NETWORK_CONTAINS_VIF", *busy)
        if pifs := self.networks[network]["PIFs"]:
            raise Refusal("NETWORK_CONTAINS_PIF", *pifs)
        for vif in vifs:
            self._delete_vif(vif)
        del self.networks[network]

    def attach_network(self, network: str, host: str) -> None:
        record, dom0 = self.networks[network], self.dom0[host]
        if not dom0.has_bridge(record["bridge"]):
            if not record["managed"]:
                raise Refusal("BRIDGE_NOT_AVAILABLE", record["bridge"])
            self._add_bridge(network, host)

    def is_shared(self, network: str) -> bool:
        """Return True if HA can count on it: no key overrides this."""
        hosts = {self.pifs[p]["host"] for p in self.networks[network]["PIFs"]}
        return hosts >= {*self.hosts.having(enabled=True)}

    def _add_bridge(self, network: str, host: str) -> None:
        """Only a PIF makes XAPI use the network's fail mode."""
        record, mode = self.networks[network], "standalone"
        if self.pifs.having(network=network, host=host):
            key = "vswitch-controller-fail-mode"
            mode = record["other_config"].get(key, mode)
        self.dom0[host].add_bridge(record["bridge"], record["uuid"], mode)

    def allowed_devices(self, vm: str) -> list[str]:
        taken = {int(self.vifs[v]["device"]) for v in self.vms[vm]["VIFs"]}
        return [str(n) for n in range(self.most_vifs) if n not in taken]

    def create_vif(self, record: Record) -> str:
        database.require(
            record,
            *("device", "network", "VM", "MAC", "MTU", "other_config"),
            *("qos_algorithm_type", "qos_algorithm_params"),
        )
        vm, network = self.vms[record["VM"]], self.networks[record["network"]]
        device, mac = record["device"], record["MAC"]
        if not device.isdecimal():
            raise Refusal("INVALID_DEVICE", device)
        if mac and not _MAC.fullmatch(mac):
            raise Refusal("MAC_INVALID", mac)
        is_protected = (
            self.ha_enabled and vm["ha_restart_priority"] == "restart"
        )
        if is_protected and not self.is_shared(record["network"]):
            raise Refusal(
                "HA_CONSTRAINT_VIOLATION_NETWORK_NOT_SHARED", record["network"]
            )
        if any(int(self.vifs[v]["device"]) == int(device) for v in vm["VIFs"]):
            raise Refusal("DEVICE_ALREADY_EXISTS", device)
        vif = self.vifs.add(
            **records.VIF,
            VM=record["VM"],
            network=record["network"],
            device=device,
            MAC=mac or "06:" + secrets.token_bytes(5).hex(":"),
            MAC_autogenerated=not mac,
            MTU=record["MTU"],
            other_config=dict(record["other_config"]),
            qos_algorithm_type=record["qos_algorithm_type"],
            qos_algorithm_params=dict(record["qos_algorithm_params"]),
            current_operations={},
            locking_mode=record.get("locking_mode", "network_default"),
            currently_attached=vm["power_state"] == "Suspended"
            and record.get("currently_attached", False),
        )
        vm["VIFs"].append(vif)
        network["VIFs"].append(vif)
        return vif

    def destroy_vif(self, vif: str) -> None:
        if self._is_live(vif):
            raise Refusal(
                "OPERATION_NOT_ALLOWED",
                "VIF currently attached to a running VM",
            )
        self._delete_vif(vif)

    def plug_vif(self, vif: str) -> None:
        self._check_hotplug(vif, attached=False)
        vm = self.vifs[vif]["VM"]
        # Set first, and not taken back if what follows fails.
        self.vifs[vif]["currently_attached"] = True
        self._attach_networks(vm, self.vms[vm]["resident_on"])
        self._add_devices(vif, emulate=False)

    def unplug_vif(self, vif: str) -> None:
        self._check_hotplug(vif, attached=True)
        if not self.guests[self.vifs[vif]["VM"]].releases_nics:
            raise Refusal("INTERNAL_ERROR", "the guest kept the device")
        self.force_vif(vif)

    def start_unplug(self, vif: str) -> str:
        """Return the task of an ``Async.VIF.unplug``."""

        def step(task: str) -> bool:
            operations = self.vifs[vif]["current_operations"]
            if operations.keys() - {task}:
                return False  # It queues, and the VIF does not show that.
            self._check_hotplug(vif, attached=True)
            if not self.guests[self.vifs[vif]["VM"]].answers:
                operations[task] = "unplug"
                return False
            operations.clear()
            self.unplug_vif(vif)
            return True

        return self.start_task(step)

    def _end(self, task: str, status: str) -> None:
        super()._end(task, status)
        for vif in self.vifs.values():
            vif["current_operations"].pop(task, None)

    def force_vif(self, vif: str) -> None:
        # XAPI would hold the call for up to two hours before it said so.
        if self.vifs[vif]["current_operations"]:
            raise Refusal("OTHER_OPERATION_IN_PROGRESS", "VIF", vif)
        self._check_hotplug(vif, attached=True)
        self._remove_devices(vif)
        self.vifs[vif]["currently_attached"] = False

    def move_vif(self, vif: str, network: str) -> None:
        record, target = self.vifs[vif], self.networks[network]
        host = self.vms[record["VM"]]["resident_on"]
        self.networks[record["network"]]["VIFs"].remove(vif)
        target["VIFs"].append(vif)
        record["network"] = network
        # The record keeps the new network if what follows fails.
        if self._is_live(vif):
            self.attach_network(network, host)
            self.dom0[host].move(vif, self._backend(vif))

    def set_locking_mode(self, vif: str, mode: str) -> None:
        self.vifs[vif]["locking_mode"] = mode
        if self._is_live(vif):
            self._dom0_of(vif).refilter(vif, self._backend(vif))

    def _check_hotplug(self, vif: str, attached: bool) -> None:
        vm = self.vifs[vif]["VM"]
        self._require_state(vm, "Running")
        if self.vifs[vif]["currently_attached"] != attached:
            state = "DETACHED" if attached else "ATTACHED"
            raise Refusal(f"DEVICE_ALREADY_{state}", vif)
        if _STOPS.intersection(self.vms[vm]["current_operations"].values()):
            raise Refusal("OPERATION_NOT_ALLOWED", "Current operation on VM")
        if not self.guests[vm].can_hotplug:
            raise Refusal(
                "OPERATION_NOT_ALLOWED",
                "VM states it does not support VIF hotplug.",
            )
        if not self.guests[vm].has_pv_drivers:
            raise Refusal("VM_MISSING_PV_DRIVERS", vm)

    def _require_state(self, vm: str, *wanted: str) -> None:
        if (found := self.vms[vm]["power_state"]) not in wanted:
            raise Refusal(
                "VM_BAD_POWER_STATE",
                vm,
                ", ".join(wanted).lower(),
                found.lower(),
            )

    def _is_live(self, vif: str) -> bool:
        record = self.vifs[vif]
        state = self.vms[record["VM"]]["power_state"]
        return record["currently_attached"] and state in ("Running", "Paused")

    def _attach_networks(self, vm: str, host: str) -> None:
        for vif in self.vms[vm]["VIFs"]:
            self.attach_network(self.vifs[vif]["network"], host)

    def _backend(self, vif: str, domid: str = "") -> Backend:
        record = self.vifs[vif]
        vm, network = self.vms[record["VM"]], self.networks[record["network"]]
        mtu = record["other_config"].get("mtu", "")
        is_disabled = record["locking_mode"] == "disabled"
        return Backend(
            suffix=f"{domid or vm['domid']}.{record['device']}",
            mac=record["MAC"],
            mtu=int(mtu if mtu.isdecimal() else network["MTU"]),
            bridge="" if is_disabled else network["bridge"],
            external_ids={
                "xs-vm-uuid": vm["uuid"],
                "xs-vif-uuid": record["uuid"],
                "xs-network-uuid": network["uuid"],
            },
        )

    def _dom0_of(self, vif: str) -> PaperDom0:
        return self.dom0[self.vms[self.vifs[vif]["VM"]]["resident_on"]]

    def _add_devices(self, vif: str, emulate: bool) -> None:
        backend = self._backend(vif)
        self._dom0_of(vif).plug(vif, backend, emulate)
        self.vifs[vif]["MTU"] = str(backend.mtu)

    def _remove_devices(self, vif: str) -> None:
        dom0 = self._dom0_of(vif)
        if vif in dom0.plugged:
            dom0.unplug(vif)
        network = self.networks[self.vifs[vif]["network"]]
        if network["managed"] and not network["PIFs"]:
            dom0.delete_bridge_if_bare(network["bridge"])

    def _delete_vif(self, vif: str) -> None:
        record = self.vifs.pop(vif)
        self.vms[record["VM"]]["VIFs"].remove(vif)
        self.networks[record["network"]]["VIFs"].remove(vif)
