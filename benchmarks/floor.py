# SPDX-License-Identifier: Apache-2.0
"""The least that any plugin must do: raw JSON-RPC, with no checks."""

import codecs
import json
import socket


class Floor:
    def __init__(self, connection):
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(connection.removeprefix("unix:"))
        self._reader = codecs.getincrementaldecoder("utf-8")()
        self._rows = {}

    def plug(self, ports):
        """Add bridges and patch pairs in one transaction, and await them."""
        operations = [op for port in ports for op in _wiring(port)]
        results = self._reconfigure(operations)
        self._rows.update(
            (op["uuid-name"], result["uuid"])
            for op, result in zip(operations, results, strict=False)
            if op["op"] == "insert"
        )

    def unplug(self, ports):
        """Remove them in one transaction, and await that."""
        rows = (
            ["set", [self._rows[prefix + _key(port)] for port in ports]]
            for prefix in ("b", "fbu")
        )
        self._reconfigure(_membership("delete", *rows))

    def _reconfigure(self, changes):
        root = {"table": "Open_vSwitch", "where": []}
        operations = [
            *changes,
            {"op": "mutate", **root, "mutations": [["next_cfg", "+=", 1]]},
            {"op": "select", **root, "columns": ["next_cfg"]},
        ]
        results = self._transact(operations)
        wanted = results[-1]["rows"][0]["next_cfg"]
        until = {"until": "==", "rows": [{"cur_cfg": wanted}]}
        self._transact(
            [{"op": "wait", **root, "columns": ["cur_cfg"], **until}]
        )
        return results

    def _transact(self, operations):
        params = ["Open_vSwitch", *operations]
        request = {"method": "transact", "params": params, "id": 0}
        self._socket.sendall(json.dumps(request).encode())
        text = ""
        while not text or text.count("{") > text.count("}"):
            text += self._reader.decode(self._socket.recv(1 << 20))
        results = json.loads(text)["result"]
        if errors := [r for r in results if r and "error" in r]:
            raise RuntimeError(errors)
        return results


def _key(port):
    return port.id[:11].replace("-", "_")


def _wiring(port):
    key = _key(port)
    bridge, inner, outer = (f"{p}{key}" for p in ("fbr", "fbi", "fbu"))
    ids = [["iface-id", port.id], ["attached-mac", port.mac]]
    members = ["set", [["named-uuid", bridge], ["named-uuid", inner]]]
    return [
        *_port(bridge, type="internal"),
        *_port(inner, type="patch", options=["map", [["peer", outer]]]),
        *_port(
            outer,
            type="patch",
            options=["map", [["peer", inner]]],
            external_ids=["map", ids],
        ),
        _insert(
            "Bridge",
            f"b{key}",
            name=bridge,
            datapath_type="netdev",
            ports=members,
        ),
        *_membership(
            "insert", ["named-uuid", f"b{key}"], ["named-uuid", outer]
        ),
    ]


def _port(name, **interface):
    return [
        _insert("Interface", f"i{name}", name=name, **interface),
        _insert(
            "Port", name, name=name, interfaces=["named-uuid", f"i{name}"]
        ),
    ]


def _insert(table, label, /, **row):
    return {"op": "insert", "table": table, "uuid-name": label, "row": row}


def _membership(mutator, bridges, uplinks):
    br_int = [["name", "==", "br-int"]]
    return [
        {"op": "mutate", "table": table, "where": where, "mutations": [change]}
        for table, where, change in (
            ("Open_vSwitch", [], ["bridges", mutator, bridges]),
            ("Bridge", br_int, ["ports", mutator, uplinks]),
        )
    ]
