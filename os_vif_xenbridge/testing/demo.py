# SPDX-License-Identifier: Apache-2.0
"""Cut a guest off as neutron does, cure it, and check every step."""

from __future__ import annotations

import json
import subprocess
import sys
import textwrap
import time
import uuid

import os_vif.exception

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.testing import guests, loading, openvswitch, ports

_VLAN = 3
_ROUTER = "192.0.2.1"
_PINGS = 3


class _Demo:
    def __init__(self, ovs: openvswitch.OpenVSwitch) -> None:
        self.wrong = 0
        self._ovs = ovs
        self._port = ports.port()
        ovs.add_integration_bridge()
        guests.neighbour(ovs, _VLAN, _ROUTER)
        self._untouched = ovs.configuration()
        self._nic = guests.XenNic(1, self._port.mac, "192.0.2.10")

    def show_the_fault(self) -> None:
        nic = self._nic
        print("Without the plugin: both devices on br-int, the tap tagged")
        nic.attach(self._ovs, "br-int", {"iface-id": self._port.id})
        self._ovs.tag(nic.tap.name, _VLAN)
        self._count_carriers(expected=2)
        self._ping(nic.tap, expected=_PINGS)
        self._ping(nic.vif, expected=0)

    def plug(self) -> None:
        started = time.monotonic()
        self._port.plug()
        took = (time.monotonic() - started) * 1000
        print(f"\nos_vif.plug(), {took:.0f} ms: both on {self._port.bridge}")
        self._count_carriers(expected=1)
        self._ping(self._nic.vif, expected=0, note="not yet tagged")

    def show_the_cure(self) -> None:
        nic = self._nic
        print(f"\nThe uplink tagged for VLAN {_VLAN}, as neutron would")
        self._ovs.bind(self._port.id, _VLAN)
        self._ping(nic.tap, expected=_PINGS)
        self._ping(nic.vif, expected=_PINGS)
        nic.load_pv_drivers()
        self._ping(nic.vif, expected=_PINGS, note="the tap gone")

    def unplug(self) -> None:
        print("\nos_vif.unplug()")
        self._port.unplug()
        left = self._ovs.configuration().keys() - self._untouched.keys()
        self._report("OVSDB rows left behind", len(left), 0)

    def explain_and_adopt(self) -> None:
        print("\nAnother guest with the fault: xenbridge why web")
        self._port = port = ports.port(2)
        self._nic = nic = guests.XenNic(2, port.mac, "192.0.2.11", xl=True)
        vm = {"xen-vm-name": "web", "xen-vm-uuid": str(uuid.uuid4())}
        nic.attach(self._ovs, "br-int", {"iface-id": port.id, **vm})
        self._ovs.tag(nic.tap.name, _VLAN)
        self._ping(nic.vif, expected=0)
        self._ask_why(expected="wiring")
        print("\nxenbridge adopt web, and the uplink tagged")
        self._xenbridge("adopt", "web")
        self._ovs.bind(port.id, _VLAN)
        self._ping(nic.vif, expected=_PINGS)
        self._ask_why(expected="none")

    def _ask_why(self, expected: str) -> None:
        steps = self._xenbridge("why", "web")
        broken = [step for step in steps if step["state"] == "broken"]
        first = broken[0] if broken else {"step": "none", "detail": ""}
        self._report("broken step", first["step"], expected)
        for line in textwrap.wrap(first["detail"], 72):
            print(f"    {line}")

    def _xenbridge(self, *arguments: str) -> list[dict[str, str]]:
        path = self._ovs.directory / "xenbridge.conf"
        loading.write_config(path, ovsdb_connection=self._ovs.connection)
        command = [sys.executable, "-m", "os_vif_xenbridge.cli"]
        command += [f"--config-file={path}", *arguments, "-f", "json"]
        done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
        return list(json.loads(done.stdout))

    def _count_carriers(self, expected: int) -> None:
        carriers = self._ovs.carriers(self._port.id)
        self._report("ports that neutron sees", len(carriers), expected)

    def _ping(
        self, device: guests.Device, expected: int, note: str = ""
    ) -> None:
        self._nic.use(device)
        label = ", ".join(filter(None, (f"pings through {device.name}", note)))
        answered = self._nic.ping(_ROUTER, _PINGS)
        self._report(
            label, f"{answered} of {_PINGS}", f"{expected} of {_PINGS}"
        )

    def _report(self, label: str, measured: object, expected: object) -> None:
        verdict = "" if measured == expected else f"  WRONG: not {expected}"
        self.wrong += bool(verdict)
        print(f"  {label:<40}{measured}{verdict}", flush=True)


def main() -> int:
    with (
        openvswitch.OpenVSwitch() as ovs,
        loading.loaded_plugin(ovsdb_connection=ovs.connection),
    ):
        demo = _Demo(ovs)
        demo.show_the_fault()
        demo.plug()
        demo.show_the_cure()
        demo.unplug()
        demo.explain_and_adopt()
    print(f"\n{demo.wrong} wrong." if demo.wrong else "\nAll as expected.")
    return 1 if demo.wrong else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (
        exceptions.XenbridgeError,
        os_vif.exception.ExceptionBase,
    ) as error:
        sys.exit(f"xenbridge demo: {error}")
