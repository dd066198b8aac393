# SPDX-License-Identifier: Apache-2.0
"""The fake's hosts and VMs, as far as they bear on networking."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from concurrent import futures
import contextlib
import copy
import itertools
import threading
import time

from tests.support.xapi import networking, records
from tests.support.xapi.database import NULL, Refusal
from tests.support.xapi.dom0 import PaperDom0

_MAX_EMULATED_NICS = 8
_LOG_AND_GO_ON = 1


class Lifecycle(networking.Networking):
    def __init__(self) -> None:
        super().__init__()
        self.coordinator = NULL
        self.seconds_of_a_copy = 0.0
        """How long a migration takes to copy a VM's memory."""

        self.workers, self.busy_workers = 25, 0
        """Xenopsd's. A hook occupies one, and a start needs one."""

        self.after_hooks = lambda: None
        """A migration calls it."""

        self.lock = threading.Condition()
        """Each request holds it, unless it is waiting."""

        self._domids = itertools.count(1)

    def add_host(self, name: str, dom0: PaperDom0 | None = None) -> str:
        """Add a member. The first is the coordinator, at 127.0.0.1."""
        address = f"127.0.0.{len(self.hosts) + 1}"
        host = self.hosts.add(
            name_label=name,
            hostname=name,
            address=address,
            enabled=True,
            other_config={},
        )
        self.dom0[host] = dom0 or PaperDom0()
        if self.coordinator == NULL:
            self.coordinator = host
        self.add_vm(
            f"Control domain on host: {name}",
            is_control_domain=True,
            power_state="Running",
            resident_on=host,
            domid="0",
        )
        return host

    def reboot_host(self, host: str) -> None:
        """Halt the host's guests, and delete every bridge, even br-int."""
        for vm in self.vms.having(resident_on=host, is_control_domain=False):
            self.shut_down(vm)
        self.dom0[host].delete_bridges()

    def add_vm(
        self, name: str, nova_uuid: str | None = None, **fields: object
    ) -> str:
        record: dict[str, object] = {
            "name_label": name,
            "other_config": {"nova_uuid": nova_uuid} if nova_uuid else {},
            "power_state": "Halted",
            "resident_on": NULL,
            "domid": "-1",
            "is_a_template": False,
            "is_a_snapshot": False,
            "is_control_domain": False,
            "snapshot_of": NULL,
            "ha_restart_priority": "",
            "current_operations": {},
            "tags": [],
            "VIFs": [],
        }
        vm = self.vms.add(**(records.VM | record | fields))
        self.guests[vm] = networking.Guest()
        return vm

    def add_network(self, bridge: str = "", **other_config: str) -> str:
        """Add a managed network, as an administrator would."""
        return self.create_network(
            {"bridge": bridge, "other_config": other_config}
        )

    def add_vif(
        self,
        vm: str,
        network: str,
        device: int = 0,
        mac: str = "",
        other_config: Mapping[str, str] | None = None,
    ) -> str:
        return self.create_vif(
            {
                "VM": vm,
                "network": network,
                "device": str(device),
                "MAC": mac,
                "MTU": "1500",
                "other_config": other_config or {},
                "qos_algorithm_type": "",
                "qos_algorithm_params": {},
            }
        )

    def destroy_vm(self, vm: str) -> None:
        if not self.vms[vm]["is_a_snapshot"]:
            self._require_state(vm, "Halted")
        for vif in list(self.vms[vm]["VIFs"]):
            self._delete_vif(vif)
        del self.vms[vm], self.guests[vm]

    def start(self, vm: str, host: str) -> None:
        with self.lock:
            while self.busy_workers >= self.workers:
                self.lock.wait(0.005)
        with self.starting(vm, host):
            pass

    @contextlib.contextmanager
    def starting(self, vm: str, host: str) -> Iterator[None]:
        """Hold a start after it has read the VIFs. The VM is still Halted."""
        if self.vms[vm]["is_a_snapshot"]:
            raise Refusal("VM_IS_SNAPSHOT", vm, "start_on")
        self._require_state(vm, "Halted")
        if self.vms[vm]["is_a_template"]:
            raise Refusal("VM_IS_TEMPLATE", vm, "start_on")
        self._attach_networks(vm, host)
        vifs = list(self.vms[vm]["VIFs"])
        self.vms[vm].update(
            current_operations={"OpaqueRef:start": "start_on"},
            scheduled_to_be_resident_on=host,
        )
        for vif in vifs:
            self.vifs[vif].update(
                currently_attached=True,
                current_operations={"OpaqueRef:start": "attach"},
            )
        yield
        self._build_domain(vm, host)
        for vif in filter(self.vifs.__contains__, vifs):
            self.vifs[vif]["current_operations"] = {}
        self.vms[vm].update(
            current_operations={}, scheduled_to_be_resident_on=NULL
        )

    @contextlib.contextmanager
    def shutting_down(self, vm: str) -> Iterator[None]:
        """Hold a clean shutdown. The VM is still Running."""
        with self._operation(vm, "clean_shutdown"):
            yield
            self.shut_down(vm)

    def sending(self, vm: str) -> contextlib.AbstractContextManager[None]:
        """Hold a migration with its storage, which then fails."""
        return self._operation(vm, "migrate_send")

    @contextlib.contextmanager
    def _operation(self, vm: str, name: str) -> Iterator[None]:
        self.vms[vm]["current_operations"] = {f"OpaqueRef:{name}": name}
        try:
            yield
        finally:
            self.vms[vm].update(
                current_operations={}, scheduled_to_be_resident_on=NULL
            )

    def shut_down(self, vm: str) -> None:
        self._require_state(vm, "Paused", "Suspended", "Running")
        self._end_domain(vm, "Halted")
        for vif in self.vms[vm]["VIFs"]:
            self.vifs[vif]["currently_attached"] = False

    def reboot(self, vm: str) -> None:
        """Make a new domain. A detached VIF stays detached."""
        self._require_state(vm, "Paused", "Running")
        host = self.vms[vm]["resident_on"]
        with self._operation(vm, "hard_reboot"):
            self._end_domain(vm, "Halted")
            self._attach_networks(vm, host)
            self._build_domain(vm, host)

    def pause(self, vm: str) -> None:
        self._require_state(vm, "Running")
        self.vms[vm]["power_state"] = "Paused"

    def unpause(self, vm: str) -> None:
        self._require_state(vm, "Paused")
        self.vms[vm]["power_state"] = "Running"

    def suspend(self, vm: str) -> None:
        """Save the VM. Its VIFs go on counting as attached."""
        self._require_state(vm, "Running")
        self._end_domain(vm, "Suspended")

    def resume(self, vm: str, host: str) -> None:
        self._require_state(vm, "Suspended")
        self._attach_networks(vm, host)
        self._build_domain(vm, host)

    def migrate(self, vm: str, host: str, name: str = "pool_migrate") -> None:
        self._require_state(vm, "Running")
        for vif in self.vms[vm]["VIFs"]:
            ref = self.vifs[vif]["network"]
            if not self._is_agile(ref, host):
                raise Refusal("VM_REQUIRES_NETWORK", vm, ref)
        self._attach_networks(vm, host)
        with self.lock, self._operation(vm, name):
            self.vms[vm]["scheduled_to_be_resident_on"] = host
            self._run_hooks(vm, "vm-pre-migrate")
            self.after_hooks()
            self._move_domain(vm, host)

    def _run_hooks(self, vm: str, name: str) -> None:
        record = self.vms[vm]
        dom0 = self.dom0[record["resident_on"]]
        self.busy_workers += 1
        status, output = self._unlocked(dom0.run_hooks, name, record["uuid"])
        self.busy_workers -= 1
        if status > _LOG_AND_GO_ON:
            raise Refusal(
                "XAPI_HOOK_FAILED", name, "source", output, str(status)
            )

    def _move_domain(self, vm: str, host: str) -> None:
        """The target has its devices before the copy. XAPI learns last."""
        source, target = (
            self.dom0[self.vms[vm]["resident_on"]],
            self.dom0[host],
        )
        vifs, domid = self._attached_vifs(vm), str(next(self._domids))
        for position, vif in enumerate(vifs):
            emulate = position < _MAX_EMULATED_NICS
            target.plug(vif, self._backend(vif, domid), emulate, is_early=True)
        self._unlocked(time.sleep, self.seconds_of_a_copy)
        for dom0, is_running in (source, False), (target, True):
            for vif in vifs:
                dom0.set_running(vif, is_running)
        for vif in vifs:
            self._remove_devices(vif)
        self.vms[vm]["resident_on"] = host
        self._unlocked(time.sleep, min(0.15, self.seconds_of_a_copy))
        self.vms[vm]["domid"] = domid

    def _unlocked(self, function, *arguments):
        """Let other requests go on meanwhile."""
        with futures.ThreadPoolExecutor(1) as thread:
            result = thread.submit(function, *arguments)
            while not result.done():
                self.lock.wait(0.005)
        return result.result()

    def snapshot(self, vm: str, name: str) -> str:
        made = self._copy(
            vm, name, is_a_snapshot=True, is_a_template=True, snapshot_of=vm
        )
        self._copy_vifs(vm, made, keep_macs=True)
        return made

    def clone(self, vm: str, name: str) -> str:
        self._require_state(vm, "Halted")
        is_a_template = self.vms[vm]["is_a_template"]
        made = self._copy(vm, name, is_a_template=is_a_template)
        self._copy_vifs(vm, made, keep_macs=False)
        return made

    def restore(self, vm: str, name: str) -> str:
        """Import a backup of the VM beside it, with the same addresses."""
        made = self._copy(vm, name)
        self._copy_vifs(vm, made, keep_macs=True)
        return made

    def revert(self, snapshot: str) -> None:
        vm = self.vms[snapshot]["snapshot_of"]
        if self.vms[vm]["power_state"] != "Halted":
            self.shut_down(vm)
        self.vms[vm]["other_config"] = dict(self.vms[snapshot]["other_config"])
        with self.lock, self._operation(vm, "reverting"):
            for vif in list(self.vms[vm]["VIFs"]):
                self._delete_vif(vif)
            self._unlocked(time.sleep, self.seconds_of_a_copy)
            self._copy_vifs(snapshot, vm, keep_macs=True)

    def _copy(self, vm: str, name: str, **fields: object) -> str:
        other_config = copy.copy(self.vms[vm]["other_config"])
        tags = list(self.vms[vm]["tags"])
        return self.add_vm(
            name, None, other_config=other_config, tags=tags, **fields
        )

    def _copy_vifs(self, source: str, target: str, keep_macs: bool) -> None:
        for vif in self.vms[source]["VIFs"]:
            mac = self.vifs[vif]["MAC"] if keep_macs else ""
            self.create_vif(self.vifs[vif] | {"VM": target, "MAC": mac})

    def _is_agile(self, network: str, host: str) -> bool:
        record = self.networks[network]
        users = (self.vms[self.vifs[vif]["VM"]] for vif in record["VIFs"])
        return (
            not record["managed"]
            or bool(self.pifs.having(network=network, host=host))
            or record["other_config"].get("assume_network_is_shared") == "true"
            or any(vm["resident_on"] == host for vm in users)
        )

    def _attached_vifs(self, vm: str) -> list[str]:
        vifs = self.vms[vm]["VIFs"]
        attached = (v for v in vifs if self.vifs[v]["currently_attached"])
        return sorted(attached, key=lambda v: int(self.vifs[v]["device"]))

    def _build_domain(self, vm: str, host: str) -> None:
        domid = str(next(self._domids))
        self.vms[vm].update(
            power_state="Running", resident_on=host, domid=domid
        )
        for position, vif in enumerate(self._attached_vifs(vm)):
            self._add_devices(vif, emulate=position < _MAX_EMULATED_NICS)

    def _end_domain(self, vm: str, power_state: str) -> None:
        if self.vms[vm]["resident_on"] != NULL:
            for vif in self._attached_vifs(vm):
                self._remove_devices(vif)
        self.vms[vm].update(
            power_state=power_state, resident_on=NULL, domid="-1"
        )
