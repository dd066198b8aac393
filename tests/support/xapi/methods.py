# SPDX-License-Identifier: Apache-2.0
"""The fake's API: what each method does, and the least role it needs."""

from __future__ import annotations

from collections.abc import Callable
import dataclasses
from typing import Any

from tests.support.xapi import query
from tests.support.xapi.database import Record, Refusal, Table
from tests.support.xapi.pool import Pool

ROLES = (
    "read-only",
    "vm-operator",
    "vm-admin",
    "vm-power-admin",
    "pool-operator",
    "pool-admin",
)


@dataclasses.dataclass(frozen=True)
class Method:
    role: str
    run: Callable[..., Any]


def find(pool: Pool, name: str) -> Method:
    if method := _actions(pool).get(name):
        return method
    kind, _, verb = name.partition(".")
    accessor = _reader if verb.startswith("get_") else _writer
    for table in (*pool.tables, pool.tasks):
        if table.name == kind and (method := accessor(table, verb)):
            return method
    raise Refusal("MESSAGE_METHOD_UNKNOWN", name)


def _actions(pool: Pool) -> dict[str, Method]:
    def set_field(table: Table, field: str) -> Callable[[str, str], None]:
        return lambda ref, value: table[ref].update({field: value})

    def start(vm: str, host: str, paused: bool, force: bool) -> None:
        pool.start(vm, host)
        if paused:
            pool.pause(vm)

    def send(vm, destination, live, vdi_map, vif_map, options) -> None:
        if vif_map:
            raise Refusal("OPERATION_NOT_ALLOWED", "VIF mapping within a pool")
        pool.migrate(vm, destination["host"], "migrate_send")

    by_role: dict[str, dict[str, Callable[..., Any]]] = {
        "read-only": {
            "VM.get_allowed_VIF_devices": pool.allowed_devices,
            "pool.get_ha_enabled": lambda _: pool.ha_enabled,
            "VM.assert_agile": pool.assert_agile,
            "message.get": pool.messages_of,
            "task.cancel": pool.cancel_task,
            "task.destroy": pool.destroy_task,
            # Older releases of the client ask these at every login.
            "pool.get_master": lambda _: pool.coordinator,
            "host.get_API_version_major": lambda _: "2",
            "host.get_API_version_minor": lambda _: "21",
        },
        "vm-operator": {
            "VM.add_tags": lambda vm, tag: pool.vms[vm]["tags"].append(tag),
            "VM.remove_tags": lambda vm, tag: pool.vms[vm]["tags"].remove(tag),
            "VM.start": lambda vm, paused, force: pool.start_anywhere(vm),
            "VM.hard_shutdown": pool.shut_down,
            "VM.hard_reboot": pool.reboot,
            "VM.pause": pool.pause,
            "VM.unpause": pool.unpause,
            "VM.suspend": pool.suspend,
        },
        "vm-admin": {
            "network.create": pool.create_network,
            "network.destroy": pool.destroy_network,
            "network.set_MTU": set_field(pool.networks, "MTU"),
            "VIF.create": pool.create_vif,
            "VIF.destroy": pool.destroy_vif,
            "VIF.plug": pool.plug_vif,
            "VIF.unplug": pool.unplug_vif,
            "Async.VIF.unplug": pool.start_unplug,
            "VIF.unplug_force": pool.force_vif,
            "VIF.move": pool.move_vif,
            "VM.clone": pool.clone,
            "VM.destroy": pool.destroy_vm,
            "VM.set_name_label": set_field(pool.vms, "name_label"),
        },
        "vm-power-admin": {
            "VM.start_on": start,
            "VM.snapshot": pool.snapshot,
            "VM.revert": pool.revert,
            "VM.pool_migrate": lambda vm, host, _: pool.migrate(vm, host),
            "VM.migrate_send": send,
        },
        "pool-operator": {
            "Bond.create": pool.create_bond,
            "SDN_controller.introduce": lambda _: pool.set_sdn_controller(
                True
            ),
            "SDN_controller.forget": lambda _: pool.set_sdn_controller(False),
            "VM.set_ha_restart_priority": pool.set_ha_restart_priority,
            "host.disable": lambda h: pool.hosts[h].update(enabled=False),
            "host.evacuate": pool.evacuate,
            "host.restart_agent": pool.restart_agent,
            "host.set_name_label": set_field(pool.hosts, "name_label"),
            "message.create": pool.create_message,
            "network.set_name_label": set_field(pool.networks, "name_label"),
            "tunnel.create": pool.create_tunnel,
            "tunnel.destroy": pool.destroy_tunnel,
            "network.attach": pool.attach_network,
            "VIF.set_locking_mode": pool.set_locking_mode,
        },
    }
    return {
        name: Method(role, run)
        for role, methods in by_role.items()
        for name, run in methods.items()
    }


def _reader(table: Table, verb: str) -> Method:
    """Return one of the getters that XAPI generates for every class."""

    def by_uuid(uuid: str) -> str:
        if found := table.having(uuid=uuid):
            return found[0]
        raise Refusal("UUID_INVALID", table.name, uuid)

    def where(expression: str) -> dict[str, Record]:
        test = query.parse(expression)
        # XAPI promises no order, so give the least expected one.
        return {ref: r for ref, r in reversed(table.items()) if test(ref, r)}

    def field(ref: str) -> Any:
        if (name := verb.removeprefix("get_")) in table[ref]:
            return table[ref][name]
        raise Refusal("MESSAGE_METHOD_UNKNOWN", f"{table.name}.{verb}")

    readers: dict[str, Callable[..., Any]] = {
        "get_all": lambda: list(reversed(table)),
        "get_all_records": lambda: where("true"),
        "get_all_records_where": where,
        "get_by_uuid": by_uuid,
        "get_record": lambda ref: table[ref],
    }
    if table.name != "VIF":
        readers["get_by_name_label"] = lambda n: table.having(name_label=n)
    return Method("read-only", readers.get(verb, field))


def _writer(table: Table, verb: str) -> Method | None:
    """Return one of the methods that edit ``other_config``."""

    def add_key(ref: str, key: str, value: str) -> None:
        if key in table[ref]["other_config"]:
            raise Refusal(
                "MAP_DUPLICATE_KEY", table.name, "other_config", ref, key
            )
        table[ref]["other_config"][key] = value

    def remove_key(ref: str, key: str) -> None:
        table[ref]["other_config"].pop(key, None)

    role = "vm-admin" if table.name in ("VM", "VIF") else "pool-operator"
    return {
        "add_to_other_config": Method(role, add_key),
        "remove_from_other_config": Method(role, remove_key),
    }.get(verb)
