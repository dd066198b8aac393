# SPDX-License-Identifier: Apache-2.0
"""The pool's records, kept current from ``event.from``. No I/O."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
import contextlib
import re
import threading
from typing import Any, NamedTuple

from os_vif_xenbridge.model import marks, naming
from os_vif_xenbridge.model.pool import PhysicalLink

NULL = "OpaqueRef:NULL"
NETWORK_KEY = "xenbridge-network"
"""On a waiting network: the id of its neutron network."""

SEGMENT_KEY = "xenbridge-segment"
"""On a waiting network: ``VLAN@PHYSNET``."""

HOST_KEY = "xenbridge-host"
"""On a member: its name in neutron."""

Record = dict[str, Any]

_FIELDS = {
    "pool": "uuid other_config",
    "host": "uuid name_label hostname address enabled other_config",
    "pif": "host network management VLAN bond_slave_of bond_master_of "
    "tunnel_access_PIF_of",
    "network": "uuid name_label bridge MTU other_config PIFs VIFs",
    "vm": "uuid name_label tags power_state resident_on VIFs is_a_template "
    "is_a_snapshot is_control_domain scheduled_to_be_resident_on "
    "current_operations",
    "vif": "VM network MAC device other_config",
}
CLASSES = list(_FIELDS)
_GROUP_TAG = re.compile(r"\s*sg\s*[=:]\s*(.*?)\s*", re.IGNORECASE | re.DOTALL)
_NOT_A_GUEST = ("is_a_template", "is_a_snapshot", "is_control_domain")


class NicKey(NamedTuple):
    """What the NICs that compete for one neutron port have in common."""

    bridge: str
    """The waiting bridge."""

    mac: str

    def __str__(self) -> str:
        return f"{self.bridge} {self.mac}"


class VM(NamedTuple):
    uuid: str
    name: str
    groups: tuple[str, ...] = ()
    """The names in its ``sg=`` tags."""

    member: str = ""
    """The UUID of the member that runs it."""

    target: str = ""
    """The one that it is about to start on, or to move to."""

    is_busy: bool = False

    def __str__(self) -> str:
        return f"VM {self.name!r} ({self.uuid})"


class VIF(NamedTuple):
    ref: str
    vm: VM
    device: str
    key: NicKey
    mark: str = ""


class Records:
    """Any thread may read them. No lookup by key grows with the pool."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._tables: dict[str, dict[str, Record]] = {c: {} for c in CLASSES}
        self._vifs_by_mac: dict[str, set[str]] = {}
        self._vms_by_uuid: dict[str, str] = {}
        self._counted: dict[str, set[str]] = {c: set() for c in CLASSES}

    def update(self, events: Iterable[Record]) -> set[NicKey]:
        """Apply a reply of ``event.from``. Return the NICs that it changes."""
        with self._lock:
            changes = [each for each in events if self._is_change(each)]
            before = {key for each in changes for key in self._keys_of(each)}
            for each in changes:
                self._store(each)
            return before.union(*map(self._keys_of, changes))

    def unchanging(self) -> contextlib.AbstractContextManager[object]:
        """Hold events back, so that several lookups show one moment."""
        return self._lock

    def has_counts(self, counts: dict[str, Any]) -> bool:
        """Return False if XAPI has forgotten to tell us of a deletion."""
        return all(len(self._counted[c]) == int(counts[c]) for c in CLASSES)

    @property
    def uuid(self) -> str:
        return str(next(iter(self.table("pool").values()), {}).get("uuid"))

    def table(self, name: str) -> dict[str, Record]:
        with self._lock:
            return dict(self._tables[name])

    def has_member(self, uuid: str) -> bool:
        return any(h["uuid"] == uuid for h in self.table("host").values())

    def vm(self, uuid: str) -> VM | None:
        with self._lock:
            return self._guest(self._vms_by_uuid.get(uuid, NULL))

    def vifs_with(self, key: NicKey) -> list[VIF]:
        with self._lock:
            found = self._vifs(self._vifs_by_mac.get(key.mac, ()))
            return [vif for vif in found if vif.key == key]

    def vifs_of(self, uuid: str) -> list[VIF]:
        with self._lock:
            vm = self._tables["vm"].get(self._vms_by_uuid.get(uuid, NULL))
            return list(self._vifs(vm["VIFs"] if vm else ()))

    def vifs_on(self, network: str) -> list[VIF]:
        with self._lock:
            record = self._tables["network"].get(network)
            return list(self._vifs(record["VIFs"] if record else ()))

    def all_vifs(self) -> list[VIF]:
        """Return those of guests, and not of snapshots or templates."""
        with self._lock:
            return list(self._vifs(self._tables["vif"]))

    def waiting_networks(self) -> dict[str, Record]:
        return {
            ref: network
            for ref, network in self.table("network").items()
            if network["bridge"]
            == waiting_bridge(network["other_config"].get(NETWORK_KEY, "?"))
        }

    def links(
        self, member: str, physnets: Sequence[tuple[str, str]]
    ) -> list[PhysicalLink]:
        segments = [
            network["other_config"].get(SEGMENT_KEY, "").partition("@")
            for network in self.waiting_networks().values()
        ]
        links = []
        for number, (physnet, uuid) in enumerate(physnets):
            vlans = {int(v) for v, _, p in segments if p == physnet}
            bridge = self._physical_bridge(member, uuid)
            links.append(
                PhysicalLink(number, physnet, bridge, tuple(sorted(vlans)))
            )
        return links

    def pifs_of(self, member: str) -> dict[str, Record]:
        hosts = self.table("host")
        return {
            ref: pif
            for ref, pif in self.table("pif").items()
            if hosts.get(pif["host"], {}).get("uuid") == member
        }

    def _physical_bridge(self, member: str, network_uuid: str) -> str:
        """Follow a network's NIC into its bond, which has another bridge."""
        networks, pifs = self.table("network"), self.pifs_of(member).values()
        for pif in pifs:
            if networks.get(pif["network"], {}).get("uuid") == network_uuid:
                bond = pif["bond_slave_of"]
                top = next(
                    (p for p in pifs if bond in p["bond_master_of"]), pif
                )
                return str(networks.get(top["network"], {}).get("bridge", ""))
        return ""

    def _is_change(self, event: Record) -> bool:
        """Most events change only fields that we do not read."""
        name, ref = event["class"], event["ref"]
        if event["operation"] == "del":
            self._counted[name].discard(ref)
        else:
            self._counted[name].add(ref)
        return self._tables[name].get(ref) != _reduced(event)

    def _store(self, event: Record) -> None:
        name, ref, new = event["class"], event["ref"], _reduced(event)
        old = self._tables[name].pop(ref, None)
        if old and name == "vm":
            self._vms_by_uuid.pop(old["uuid"], None)
        elif old and name == "vif":
            self._vifs_by_mac[old["MAC"].lower()].discard(ref)
            if not self._vifs_by_mac[old["MAC"].lower()]:
                del self._vifs_by_mac[old["MAC"].lower()]
        if new is None:
            return
        self._tables[name][ref] = new
        if name == "vm":
            self._vms_by_uuid[new["uuid"]] = ref
        elif name == "vif":
            self._vifs_by_mac.setdefault(new["MAC"].lower(), set()).add(ref)

    def _keys_of(self, event: Record) -> set[NicKey]:
        refs = [event["ref"]]
        if event["class"] == "vm":
            refs = self._tables["vm"].get(event["ref"], {}).get("VIFs", [])
        return {vif.key for vif in self._vifs(refs) if is_waiting(vif.key)}

    def _vifs(self, refs: Iterable[str]) -> Iterator[VIF]:
        for ref in refs:
            if (vif := self._tables["vif"].get(ref)) is None:
                continue
            network = self._tables["network"].get(vif["network"])
            if network and (vm := self._guest(vif["VM"])):
                key = NicKey(network["bridge"], vif["MAC"].lower())
                mark = vif["other_config"].get(marks.KEY, "")
                yield VIF(ref, vm, vif["device"], key, mark)

    def _guest(self, ref: str) -> VM | None:
        vm = self._tables["vm"].get(ref)
        if vm is None or any(vm[field] for field in _NOT_A_GUEST):
            return None
        tags = filter(None, map(_GROUP_TAG.fullmatch, vm["tags"]))
        is_live = vm["power_state"] in ("Running", "Paused")
        return VM(
            vm["uuid"],
            vm["name_label"],
            tuple(sorted(tag[1] for tag in tags)),
            self._member_uuid(vm["resident_on"] if is_live else NULL),
            self._member_uuid(vm["scheduled_to_be_resident_on"]),
            # A reply may have a VM that is newer than its VIFs.
            bool(vm["current_operations"])
            or any(vif not in self._tables["vif"] for vif in vm["VIFs"]),
        )

    def _member_uuid(self, ref: str) -> str:
        return str(self._tables["host"].get(ref, {}).get("uuid", ""))


def waiting_bridge(network_id: str) -> str:
    return naming.device_name("xbn", network_id)


def is_waiting(key: NicKey) -> bool:
    return key.bridge.startswith("xbn")


def _reduced(event: Record) -> Record | None:
    if event["operation"] == "del" or not event.get("snapshot"):
        return None
    return {f: event["snapshot"][f] for f in _FIELDS[event["class"]].split()}
