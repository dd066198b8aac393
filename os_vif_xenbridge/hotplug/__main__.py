# SPDX-License-Identifier: Apache-2.0
"""``python -m os_vif_xenbridge.hotplug XENBUS_PATH SECONDS``, for the script.

It prints the kind, interim bridge and MTU, and then each of the device's
``external_ids`` on a line; or else the cause of its failure. The scripts that
earlier releases have installed read that too.
"""

from __future__ import annotations

import json
import sys

from os_vif_xenbridge import exceptions, quick_look
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.hotplug.arrival import Arrival
from os_vif_xenbridge.model.wiring import Wiring


def main(backend: str, seconds: str) -> int:
    deadline = Deadline.after(float(seconds))
    try:
        arrival = Arrival.read(backend, deadline)
        wiring = _plugged(arrival, deadline)
    except exceptions.XenbridgeError as error:
        print(error)
        return 1
    print(wiring.kind.value, wiring.interim_bridge, wiring.mtu)
    # The ids that Xen's vif-openvswitch sets.
    for key, value in {
        "attached-mac": arrival.mac,
        "xen-vm-uuid": arrival.guest.uuid,
        "xen-vm-name": arrival.guest.name,
    }.items():
        print(f"external_ids:{key}={json.dumps(value)}")
    return 0


def _plugged(arrival: Arrival, deadline: Deadline) -> Wiring:
    nic = quick_look.whole_nic(arrival.key.port_id, deadline)
    if nic and arrival.fits(nic.wiring):
        arrival.require_free(nic, deadline)
        if arrival.as_owner(nic, nic.wiring) == nic.wiring:
            return nic.wiring
    # Its libraries take several times as long to load as all of the above.
    from os_vif_xenbridge.hotplug import plug

    return plug.plug_with_retries(arrival, deadline)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
