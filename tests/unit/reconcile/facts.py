# SPDX-License-Identifier: Apache-2.0
"""Short ways to write a port's facts."""

import dataclasses
import math

from os_vif_xenbridge.model.differences import Code, Difference
from os_vif_xenbridge.model.proof import Manager, Proof
from os_vif_xenbridge.model.snapshot import GuestDevice, LinkState, Nic, Uplink
from os_vif_xenbridge.neutron import bindings
from os_vif_xenbridge.neutron.client import NeutronPort
from os_vif_xenbridge.neutron.view import Answer
from os_vif_xenbridge.reconcile import notes
from os_vif_xenbridge.reconcile.facts import Facts, Role
from os_vif_xenbridge.testing import loading
from tests.unit.ovs.hosts import wiring

WIRING = wiring(1)
PORT, GUEST = WIRING.port_id, WIRING.instance_id
DEVICE = GuestDevice(
    "vif7.0",
    1500,
    instance_name="web",
    mac=WIRING.mac,
    domain_uuid=GUEST,
    bridge_key=PORT,
)
MISSING = Difference(Code.MISSING, "port xbi", "present", "missing")

ARRIVAL = notes.Note(notes.Kind.ARRIVAL, GUEST, PORT)
USED = notes.Note(notes.Kind.USED, "local", PORT)
UNPLUGGED = notes.Note(notes.Kind.UNPLUGGED, "local", PORT)
DEPARTURE = notes.Departure(GUEST, "web", "xen2", (PORT,))

XL = loading.settings()
NOVA = dataclasses.replace(XL, compute_driver="xenbridge.XenDriver")
POOL = loading.settings(xenapi_url="unix:/run/xapi")


def link(**fields):
    return LinkState(
        **{"uplink": Uplink("xbu", 5), "manager": Manager.AGENT} | fields
    )


def nic(**fields):
    """A port on which a guest runs."""
    return Nic(
        WIRING,
        **{"devices": [DEVICE], "link": link(), "proof": Proof()} | fields,
    )


def idle(**fields):
    return nic(devices=[], **fields)


def answer(mtu=1500, has_live_agent=True, server_id="", **fields):
    """Neutron has the port active on this host, which it calls xen1."""
    usual = {
        "id": PORT,
        "mac": WIRING.mac,
        "host": "xen1",
        "vif_type": "ovs",
        "status": "ACTIVE",
        "device_owner": bindings.OWNER,
    }
    port = NeutronPort(**usual | fields)
    return Answer(port, "xen1", has_live_agent, mtu, server_id)


DELETED = Answer(None, "xen1")


def facts(**fields):
    """The daemon's facts of a healthy port, which is long unchanged."""
    usual = {
        "port_id": PORT,
        "role": Role.DAEMON,
        "settings": XL,
        "nic": nic(),
        "notes": notes.PortNotes(used=USED),
        "has_credentials": True,
        "answer": answer(),
        "answer_age": 0,
        "unchanged_for": 100,
        "announcement_age": 0,
    }
    given = usual | fields
    is_idle = given["nic"] and not given["nic"].is_in_use
    return Facts(**{"detour_age": 0 if is_idle else math.inf} | given)
