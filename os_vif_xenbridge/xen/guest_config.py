# SPDX-License-Identifier: Apache-2.0
"""How a guest's configuration names its port, under xl and libvirt. No I/O."""

from __future__ import annotations

import dataclasses
import re

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.model import naming
from os_vif_xenbridge.model.wiring import DEFAULT_BRIDGE, Kind, Wiring

SCRIPT = "vif-xenbridge"

# libvirt's schema allows ":" and "/" in a bridge's name, and xl all but ",".
_BRIDGE_KEY = re.compile(
    rf"(?P<port>{naming.UUID.pattern})(:(?P<mtu>[0-9]{{1,9}}))?"
    r"(:ovs/(?P<ovs>[^:]+))?(:linux/(?P<linux>[^:]+))?",
    re.IGNORECASE,
)
_IN_A_FILE = re.compile(
    rf"""bridge\s*=\s*["']?({naming.UUID.pattern})""", re.IGNORECASE
)


@dataclasses.dataclass(frozen=True)
class BridgeKey:
    """The value of ``bridge=`` for our hotplug script.

    It holds all that a plug needs on a host that has never seen the port. None
    means not given.
    """

    port_id: str
    mtu: int | None = None
    bridge: str | None = None
    linux_bridge: str | None = None

    @classmethod
    def parse(cls, text: str) -> BridgeKey:
        match = _BRIDGE_KEY.fullmatch(text.strip())
        if match is None:
            raise exceptions.UsageError(
                f"bridge {text!r} is not PORT_ID[:MTU][:ovs/BRIDGE]"
                "[:linux/BRIDGE]: 'xenbridge plug --hotplug --print' prints it"
            )
        mtu = int(match["mtu"]) if match["mtu"] else None
        return cls(match["port"].lower(), mtu, match["ovs"], match["linux"])

    @classmethod
    def from_wiring(cls, wiring: Wiring) -> BridgeKey:
        bridge = wiring.integration_bridge
        is_usual = wiring.kind is Kind.OVS and bridge == DEFAULT_BRIDGE
        return cls(
            wiring.port_id,
            wiring.mtu,
            None if is_usual else bridge or None,
            wiring.linux_bridge or None,
        )

    def __str__(self) -> str:
        parts = (
            self.port_id,
            self.mtu,
            self.bridge and f"ovs/{self.bridge}",
            self.linux_bridge and f"linux/{self.linux_bridge}",
        )
        return ":".join(str(part) for part in parts if part)


def port_in(bridge: str) -> str | None:
    """Return the port id in a NIC's configured bridge, if it has one."""
    key = _BRIDGE_KEY.fullmatch(bridge.strip())
    return key["port"].lower() if key else None


def ports_in(text: str) -> list[str]:
    """Return the port ids that an xl file or libvirt's XML names."""
    return [port_id.lower() for port_id in _IN_A_FILE.findall(text)]


def interim_bridge_for(bridge: str) -> str:
    """Return the bridge that a NIC's configured bridge stands for."""
    port_id = port_in(bridge)
    return naming.interim_bridge_name(port_id) if port_id else bridge


def names_port(bridge: str, port_id: str) -> bool:
    """Return True if a NIC's configured bridge belongs to this port."""
    return port_id == port_in(bridge) or (
        bridge == naming.interim_bridge_name(port_id)
    )


def for_xl(wiring: Wiring, hotplug: bool) -> str:
    return f'vif = ["{xl_nic(wiring, hotplug)}"]'


def xl_nic(wiring: Wiring, hotplug: bool) -> str:
    bridge, script = bridge_and_script(wiring, hotplug)
    mtu = "" if hotplug else f",mtu={wiring.mtu}"
    return f"mac={wiring.mac},bridge={bridge},script={script}{mtu}"


def for_libvirt(wiring: Wiring, hotplug: bool) -> str:
    bridge, script = bridge_and_script(wiring, hotplug)
    # A <virtualport> would give the guest's devices an iface-id of their own.
    return (
        "<interface type='bridge'>\n"
        f"  <mac address='{wiring.mac}'/>\n"
        f"  <source bridge='{bridge}'/>\n"
        f"  <script path='{script}'/>\n"
        "</interface>"
    )


def bridge_and_script(wiring: Wiring, hotplug: bool) -> tuple[str, str]:
    if hotplug:
        return str(BridgeKey.from_wiring(wiring)), SCRIPT
    is_ovs = wiring.kind is Kind.OVS
    return wiring.interim_bridge, "vif-openvswitch" if is_ovs else "vif-bridge"
