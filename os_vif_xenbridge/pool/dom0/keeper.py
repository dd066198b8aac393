# SPDX-License-Identifier: Apache-2.0
"""Do in dom0 what cannot wait for the control machine. For Python 3.6.

It watches OVSDB, and keeps these true:

1. A VM's device is on the interim bridge whose mark names its waiting bridge,
   its VM and its MAC address. Any other device there reaches nothing.
2. The waiting bridges and the shared ones are secure, also after a reset.
3. The network knows where each VM is.
"""

import codecs
import contextlib
import json
import socket
import subprocess
import time
from typing import Any, Dict, Iterator, List, Set, Tuple

Row = Dict[str, Any]

COLUMNS = {
    "Bridge": ["name", "ports", "fail_mode", "external_ids"],
    "Port": ["name", "tag", "vlan_mode", "trunks", "protected"],
    "Interface": ["name", "external_ids", "link_state"],
}
VSWITCHD = "/run/xenbridge-vswitchd.ctl"
NOTHING = ["set", []]
DEAD_VLAN = 4095
# Unlike the fail mode, these outlive a reset, and hold against any flow.
CUT_OFF = {
    "tag": DEAD_VLAN,
    "vlan_mode": "trunk",
    "trunks": DEAD_VLAN,
    "protected": True,
}
CONNECTED = {
    "tag": NOTHING,
    "vlan_mode": NOTHING,
    "trunks": NOTHING,
    "protected": False,
}


class Switch:
    """The rows at one moment. Each port gets its bridge and its Interface."""

    def __init__(self, tables: Dict[str, Dict[str, Row]]) -> None:
        interfaces = {row["name"]: row for row in tables["Interface"].values()}
        self.bridges: List[Row] = [
            dict(row, uuid=uuid, ids=dict(row["external_ids"][1]))
            for uuid, row in tables["Bridge"].items()
        ]
        self.ports: Dict[str, Row] = {}
        self.by_nic: Dict[Tuple[str, str, str], Row] = {}
        for bridge in self.bridges:
            bridge["nic"] = nic_of(bridge)
            if bridge["nic"]:
                self.by_nic[bridge["nic"]] = bridge
            kind, value = bridge["ports"]
            for _, uuid in value if kind == "set" else [(kind, value)]:
                port = {**tables["Port"][uuid], "uuid": uuid, "bridge": bridge}
                port["interface"] = interfaces.get(port["name"], {})
                self.ports[port["name"]] = port

    def operations(self) -> Iterator[Row]:
        for bridge in self.bridges:
            if is_guarded(bridge):
                yield from update("Bridge", bridge, {"fail_mode": "secure"})
        for port in self.ports.values():
            bridge = self.place_for(port)
            if is_intruder(port) and bridge is port["bridge"]:
                yield from mutate(bridge, "delete", port)
            elif bridge is not port["bridge"]:
                yield from mutate(port["bridge"], "delete", port)
                yield from mutate(bridge, "insert", port)
                yield from update("Port", port, state_on(bridge))
            elif is_waiting(bridge) or (
                is_guarded(bridge) and port["name"] == bridge["name"]
            ):
                yield from update("Port", port, CUT_OFF)

    def place_for(self, port: Row) -> Row:
        bridge: Row = port["bridge"]
        nic = ids_of(port)
        # When a NIC gets another network, XAPI moves the vif and not the tap.
        vif = self.ports.get("vif" + port["name"][3:])
        if vif and port["name"].startswith("tap") and ids_of(vif) == nic:
            place = self.place_for(vif)
            return place if is_waiting(place) or place["nic"] else bridge
        return self.by_nic.get((bridge["name"], *nic), bridge)

    def connected(self) -> Set[Tuple[str, str, str]]:
        """Return the devices that have a carrier, and an open gate."""
        found = set()
        for name, port in self.ports.items():
            bridge = port["bridge"]
            gate = self.ports.get("xbi" + bridge["name"][3:], {})
            if (
                bridge["nic"]
                and name.startswith(("vif", "tap"))
                and port["interface"].get("link_state") == "up"
                and gate.get("trunks") == NOTHING
            ):
                found.add((name, bridge["name"], bridge["nic"][2]))
        return found

    def physical_bridges(self) -> Set[str]:
        return {
            port["bridge"]["name"]
            for name, port in self.ports.items()
            if name.startswith("xbp") and not is_guarded(port["bridge"])
        }


def nic_of(bridge: Row) -> Any:
    """Return the waiting bridge, VM and MAC address that a mark names."""
    words = bridge["ids"].get("xenbridge", "").split()
    mark = dict(word.partition("=")[::2] for word in words)
    if bridge["name"].startswith("xbr") and {"from", "vm", "mac"} <= {*mark}:
        return mark["from"], mark["vm"], mark["mac"]
    return None


def ids_of(port: Row) -> Tuple[str, str]:
    ids = dict(port["interface"].get("external_ids", NOTHING)[1])
    return ids.get("xs-vm-uuid", ""), ids.get("attached-mac", "").lower()


def is_intruder(port: Row) -> bool:
    """A copy of a snapshot from before a conversion names the bridge."""
    nic, (vm, mac) = port["bridge"]["nic"], ids_of(port)
    return bool(nic and vm and nic[1:] != (vm, mac))


def is_waiting(bridge: Row) -> bool:
    return bool(bridge["name"].startswith("xbn") and len(bridge["name"]) == 14)


def is_guarded(bridge: Row) -> bool:
    return is_waiting(bridge) or "xenbridge-member" in bridge["ids"]


def state_on(bridge: Row) -> Row:
    return CUT_OFF if is_waiting(bridge) else CONNECTED


def where(row: Row) -> List[Any]:
    return [["_uuid", "==", ["uuid", row["uuid"]]]]


def update(table: str, row: Row, wanted: Row) -> Iterator[Row]:
    if any(row[column] != value for column, value in wanted.items()):
        yield {
            "op": "update",
            "table": table,
            "where": where(row),
            "row": wanted,
        }


def mutate(bridge: Row, verb: str, port: Row) -> Iterator[Row]:
    """The transaction fails if the bridge has changed since it was read."""
    row = {"table": "Bridge", "where": where(bridge)}
    seen = {name: bridge[name] for name in ("ports", "external_ids")}
    yield dict(
        row, op="wait", timeout=0, until="==", columns=[*seen], rows=[seen]
    )
    mutation = ["ports", verb, ["uuid", port["uuid"]]]
    yield dict(row, op="mutate", mutations=[mutation])


def tell_the_network(before: Switch, now: Switch) -> None:
    for _, bridge, mac in now.connected() - before.connected():
        address = mac.replace(":", "")
        rarp = "f" * 12 + address + "8035" + "0001080006040003"
        rarp += (address + "0" * 8) * 2
        output = "output:xbi" + bridge[3:]
        packet = f"in_port=controller packet={rarp:0<120} actions={output}"
        run("ovs-ofctl", "packet-out", bridge, packet)
    if before.by_nic.keys() - now.by_nic.keys():
        # An SLB bond drops frames from an address that it has learned here.
        for bridge in now.physical_bridges():
            run("ovs-appctl", "-t", VSWITCHD, "fdb/flush", bridge)


def run(program: str, *arguments: str) -> None:
    # Each takes milliseconds. Waiting could delay the answer to a reset.
    subprocess.Popen([program, "--timeout=5", *arguments])


def messages(ovsdb: socket.socket) -> Iterator[Row]:
    text, decoder = "", json.JSONDecoder()
    for piece in codecs.iterdecode(
        iter(lambda: ovsdb.recv(1 << 20), b""), "utf-8"
    ):
        text += piece
        with contextlib.suppress(ValueError):  # The rest is still to come.
            while text:
                message, end = decoder.raw_decode(text)
                text = text[end:]
                yield message


def keep(ovsdb: socket.socket) -> None:
    def send(**message: object) -> None:
        ovsdb.sendall(json.dumps(message).encode())

    tables: Dict[str, Dict[str, Row]] = {name: {} for name in COLUMNS}
    request = {name: {"columns": each} for name, each in COLUMNS.items()}
    send(id="monitor", method="monitor", params=["Open_vSwitch", 0, request])
    switch, is_writing = Switch(tables), False
    for message in messages(ovsdb):
        if message.get("method") == "echo":
            send(id=message["id"], result=message["params"], error=None)
        elif message["id"] == "write":
            is_writing = False
            if any(each and "error" in each for each in message["result"]):
                time.sleep(0.01)
        else:
            is_first = message["id"] == "monitor"
            changes = message["result"] if is_first else message["params"][1]
            apply(changes, tables)
            before, switch = switch, Switch(tables)
            tell_the_network(before, switch)
        # Each "wait" must see the rows as they were before the transaction.
        steps = sorted(switch.operations(), key=lambda op: op["op"] != "wait")
        if steps and not is_writing:
            is_writing = True
            params = ["Open_vSwitch", *steps]
            send(id="write", method="transact", params=params)


def apply(changes: Row, tables: Dict[str, Dict[str, Row]]) -> None:
    for table, rows in changes.items():
        for uuid, change in rows.items():
            if "new" in change:
                tables[table][uuid] = change["new"]
            else:
                del tables[table][uuid]


def main() -> None:
    while True:
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as db:
            db.connect("/run/openvswitch/db.sock")
            keep(db)
        time.sleep(0.1)


if __name__ == "__main__":
    main()
