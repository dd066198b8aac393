# SPDX-License-Identifier: Apache-2.0
"""Facts about ports, from neutron's API through openstacksdk."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
import contextlib
import copy
import dataclasses
import re
import socket
from typing import Any, NamedTuple, TypeVar
from urllib import parse

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.model import naming
from os_vif_xenbridge.model.wiring import DEFAULT_BRIDGE
from os_vif_xenbridge.neutron import connection, hostname, rights
from os_vif_xenbridge.neutron.connection import (
    ForbiddenError,
    asking,
    body_of,
    require_ok,
)
from os_vif_xenbridge.neutron.hostname import Agent

_NOT_GUESTS = ("network:", "trunk:")
# More would make the URL too long for some proxies.
_VALUES_IN_A_FILTER = 50
_PROJECT_ID = re.compile("[0-9a-f]{32}")
_MAX_PAGES = 1000
_PAGE_SIZE = 500
_NO_REVISION = 2**62
_PORT_FIELDS = (
    *("id", "mac_address", "network_id", "device_id", "device_owner"),
    *("admin_state_up", "status", "revision_number", "binding:host_id"),
    *("port_security_enabled", "binding:profile", "fixed_ips"),
    *("binding:vnic_type", "binding:vif_type", "binding:vif_details"),
    *("project_id", "security_groups", "updated_at", "description"),
)

T = TypeVar("T")

_Json = dict[str, Any]


@dataclasses.dataclass(frozen=True, kw_only=True)
class NeutronPort:
    id: str
    mac: str
    network_id: str = ""
    subnet_ids: tuple[str, ...] = ()
    device_id: str = ""
    device_owner: str = ""
    is_enabled: bool = True
    has_port_security: bool = True
    status: str = ""
    host: str = ""
    """Empty while it is unbound."""
    vnic_type: str = "normal"
    vif_type: str = ""
    vif_details: dict[str, Any] = dataclasses.field(default_factory=dict)
    profile: dict[str, Any] = dataclasses.field(default_factory=dict)
    revision: int | None = None
    project_id: str = ""
    groups: frozenset[str] = frozenset()
    updated_at: str = ""
    description: str = ""

    @property
    def is_for_a_guest(self) -> bool:
        return not self.device_owner.startswith(_NOT_GUESTS)

    def names_other_instance(self, uuid: str) -> bool:
        instance_id = self.device_id.lower()
        return bool(naming.UUID.fullmatch(instance_id)) and instance_id != uuid

    @property
    def obstacle(self) -> str:
        """Say why no guest of ours can have it. Empty if one can."""
        if not self.is_for_a_guest:
            return f"belongs to {self.device_owner}, not to a guest"
        if self.vnic_type != "normal":
            return f"has vnic type {self.vnic_type}, not normal"
        return ""

    @property
    def can_be_wired(self) -> bool:
        """Return True if it is bound, and to an agent that we work with."""
        return self.vif_type in ("ovs", "bridge")

    @property
    def bridges(self) -> tuple[str | None, str | None]:
        """Return the integration bridge and Linux bridge, as nova has them."""
        named = self.vif_details.get("bridge_name")
        if self.vif_type == "bridge":
            return None, named or naming.device_name("brq", self.network_id)
        if self.vif_type != "ovs":
            raise exceptions.ConflictError(
                f"port {self.id} has binding:vif_type {self.vif_type!r} on "
                f"{self.host}, and not ovs or bridge: see that neutron's "
                "agent runs there, and is connected to the port's network"
            )
        is_hybrid = self.vif_details.get("ovs_hybrid_plug")
        qbr = naming.device_name("qbr", self.id) if is_hybrid else None
        return named or DEFAULT_BRIDGE, qbr


class NeutronNetwork(NamedTuple):
    id: str
    name: str
    project_id: str
    mtu: int
    physnet: str
    vlan: int | None
    """0 for a flat network. None if it is neither that nor a VLAN."""

    tags: tuple[str, ...]


class Neutron:
    """The requests that we make to neutron.

    :param host: what neutron calls this host, if that is configured.
    """

    def __init__(self, cloud: str | None, host: str, timeout: float) -> None:
        self._connection = connection.connect(cloud, timeout)
        with asking("connect"):
            self._api = self._connection.network
            token = connection.token_of(self._connection)
        self.may_write = token is None or rights.allow_writes(token)
        self._configured_name = hostname.without_comment(host)
        self._host = ""

    @property
    def host(self) -> str:
        """Return this host's name in neutron, as `agents` last found it."""
        return self._host or self.agents()[0].host

    def for_host(self, host: str) -> Neutron:
        """Return a client that acts for a pool's member, with this token."""
        other = copy.copy(self)
        other._configured_name = other._host = host
        return other

    def port(self, name_or_id: str) -> NeutronPort | None:
        key, name_or_id = _filter_for(name_or_id)
        # Neutron takes an empty filter for none.
        found = self._ports(**{key: name_or_id}) if name_or_id else []
        if len(found) > 1:
            raise exceptions.UsageError(
                f"{len(found)} ports are called {name_or_id!r}, such as "
                f"{found[0].id} and {found[1].id}: give the id"
            )
        return found[0] if found else None

    def shows_all_ports(self) -> bool:
        """Raise if it does not. Return False if no port can prove it.

        Only those who see every project's ports can see any port's binding.
        """
        first = self._list("ports", {"fields": _PORT_FIELDS, "limit": 1})
        return any(map(_port, first))

    def ports_having(
        self, field: str, values: Collection[str]
    ) -> list[NeutronPort]:
        """Return every project's ports that have one of the values."""
        self.shows_all_ports()
        return self.ports_with(field, values)

    def ports_with(
        self, field: str, values: Collection[str]
    ) -> list[NeutronPort]:
        found = self._having("ports", field, values, fields=_PORT_FIELDS)
        return [_port(each) for each in found]

    def port_on(self, network_id: str, mac: str) -> NeutronPort | None:
        return next(
            iter(self._ports(network_id=network_id, mac_address=mac)), None
        )

    def create_port(self, fields: _Json) -> NeutronPort:
        with self._writing(f"create a port on network {fields['network_id']}"):
            reply = self._api.post("/ports", json={"port": fields})
            return _port(body_of(reply)["port"])

    def delete_port(self, port_id: str, revision: int | None = None) -> None:
        """:param revision: fail if the port has changed since this one."""
        with self._writing(f"delete port {port_id}"):
            url, headers = f"/ports/{port_id}", _only_at(revision)
            require_ok(self._api.delete(url, headers=headers))

    def networks(
        self, field: str, values: Collection[str]
    ) -> list[NeutronNetwork]:
        with asking("list its networks"):
            return list(map(_network, self._having("networks", field, values)))

    def owners(self, kind: str, name_or_id: str) -> dict[str, str]:
        """Return the project of each network or group so called, by its id."""
        key, value = _filter_for(name_or_id)
        fields = "id", "project_id"
        found = self._having(kind, key, [value] * bool(value), fields=fields)
        return {each["id"]: each["project_id"] for each in found}

    def project_id(self, name_or_id: str) -> str:
        if _PROJECT_ID.fullmatch(name_or_id.lower()):
            return name_or_id.lower()
        with contextlib.suppress(exceptions.UnavailableError), asking("find"):
            if found := self._connection.identity.find_project(name_or_id):
                return str(found.id)
        raise exceptions.UsageError(
            f"keystone shows no single project called {name_or_id!r} to these "
            "credentials: give its id"
        )

    def tag_network(self, network_id: str, tag: str) -> None:
        with self._writing(f"tag network {network_id}"):
            require_ok(self._api.put(f"/networks/{network_id}/tags/{tag}"))

    def security_groups(self, project_id: str) -> dict[str, str]:
        """Return the name of each of a project's groups, by its id."""
        fields = "id", "name"
        with asking("list its security groups"):
            return {
                each["id"]: each["name"]
                for each in self._having(
                    "security-groups",
                    "project_id",
                    [project_id],
                    fields=fields,
                )
            }

    def delete_agents(self) -> None:
        """Make neutron forget this host."""
        with self._writing(f"delete the agents of {self.host}"):
            for each in list(self._list("agents", {"host": self.host})):
                require_ok(self._api.delete(f"/agents/{each['id']}"))

    def agents(self) -> list[Agent]:
        """Return the agents that wire this host's ports, or raise."""
        names = [self._configured_name or socket.gethostname()]
        likely = self._host or names[0]
        found = self._own_agents([likely], host=likely)
        if not any(agent.is_alive for agent in found):
            names += [] if self._configured_name else [socket.getfqdn()]
            found = self._own_agents(names)
        if not found:
            # Without the right to see them, the list is just empty.
            if not any(self._list("agents", {"fields": "id", "limit": 1})):
                raise _too_weak("neutron's agents")
            raise exceptions.UsageError(
                f"this neutron has no agent on {names[0]!r} that wires ports: "
                "if it is this host's cloud, set host in [DEFAULT] to the "
                "name in 'openstack network agent list'"
            )
        self._host = found[0].host
        return found

    def live_agents(self) -> list[Agent]:
        """Raise if none is alive, since neutron could not bind a port here."""
        if alive := [agent for agent in self.agents() if agent.is_alive]:
            return alive
        raise exceptions.ConflictError(
            f"neutron's agent on {self.host} is dead: start it"
        )

    def has_live_agent(self, host: str) -> bool:
        return any(a.is_alive for a in self._own_agents([host], host=host))

    def is_dead(self, host: str) -> bool:
        """Return True if another host has agents, and none is alive."""
        agents = self._own_agents([host], host=host)
        return bool(agents) and not any(each.is_alive for each in agents)

    def deleted(self, port_ids: Collection[str]) -> set[str]:
        """Return the ports that neutron confirms as deleted."""
        self.agents()
        listed = self._having("ports", "id", port_ids, fields="id")
        # A list can be short for many reasons, so it only saves requests.
        unlisted = set(port_ids) - {each.get("id") for each in listed}
        if (deleted := self.not_found(sorted(unlisted))) is None:
            raise exceptions.UsageError(
                "neutron shows no port at all, so it is unknown whether these "
                "credentials can see every project's: use 'xenbridge unplug'"
            )
        return deleted

    def mtus(self, network_ids: Collection[str]) -> dict[str, int]:
        """Return the MTU of each of these networks that has one."""
        fields = ("id", "mtu")
        with asking("list its networks"):
            return {
                each["id"]: _typed(int, each["mtu"])
                for each in self._having(
                    "networks", "id", network_ids, fields=fields
                )
                if each.get("mtu")
            }

    def mtu(self, port: NeutronPort) -> int | None:
        return self.mtus([port.network_id]).get(port.network_id)

    def change(
        self, port_id: str, fields: _Json, revision: int | None = None
    ) -> NeutronPort:
        """:param revision: fail if the port has changed since this one."""
        headers = _only_at(revision)
        with self._writing(f"change port {port_id}"):
            reply = self._api.put(
                f"/ports/{port_id}", json={"port": fields}, headers=headers
            )
            return _port(body_of(reply)["port"])

    def require_right_to_bind(self, port: NeutronPort) -> None:
        """Ask for the binding that the port has, so that its policy answers.

        If that would be a change by now, the wrong revision prevents it.
        """
        with self._writing(f"bind port {port.id}"):
            reply = self._api.put(
                f"/ports/{port.id}",
                json={"port": {"binding:host_id": port.host}},
                headers=_only_at(_NO_REVISION),
            )
            if reply.status_code != 412:
                require_ok(reply)

    def physical_networks(self, port: NeutronPort) -> set[str]:
        """Return those that a host needs for the port, as far as is known."""
        ids, field = [port.network_id], "provider:physical_network"
        fields = field, "l2_adjacency"
        network = next(self._having("networks", "id", ids, fields=fields), {})
        if network.get("l2_adjacency", True):
            return {*filter(None, [network.get(field)])}
        # In a routed network, a port's address ties it to one segment.
        subnets = self._having("subnets", "id", port.subnet_ids)
        ids = [each["segment_id"] for each in subnets if each["segment_id"]]
        segments = self._having("segments", "id", ids)
        return {*filter(None, (s["physical_network"] for s in segments))}

    def bindings(self, port_id: str) -> dict[str, bool]:
        """Return the hosts that have a binding. True for the active one."""
        with asking(f"list the bindings of port {port_id}"):
            listed = body_of(self._api.get(f"/ports/{port_id}/bindings"))
            return {
                each["host"]: each["status"] != "INACTIVE"
                for each in listed["bindings"]
            }

    def add_binding(self, port_id: str, host: str, profile: _Json) -> None:
        with self._writing(f"bind port {port_id} to {host}"):
            body = {"binding": {"host": host, "profile": profile}}
            body_of(self._api.post(f"/ports/{port_id}/bindings", json=body))

    def activate_binding(self, port_id: str, host: str) -> None:
        with self._writing(f"activate port {port_id} on {host}"):
            require_ok(self._api.put(f"{_binding(port_id, host)}/activate"))

    def delete_binding(self, port_id: str, host: str) -> None:
        with self._writing(f"delete the binding of port {port_id} to {host}"):
            reply = self._api.delete(_binding(port_id, host))
            # Both ends of a migration may try.
            if reply.status_code != 404:
                require_ok(reply)

    def not_found(self, port_ids: Sequence[str]) -> set[str] | None:
        """Ask for each port, and return those that surely do not exist.

        Neutron also answers "not found" for a port that we may not see. So
        return None if it shows no port at all.
        """
        missing = {each for each in port_ids if self._show(each) is None}
        is_sure = (
            not missing or missing != {*port_ids} or self.shows_all_ports()
        )
        return missing if is_sure else None

    def _show(self, port_id: str) -> NeutronPort | None:
        with asking(f"show port {port_id}"):
            query = {"fields": _PORT_FIELDS}
            reply = self._api.get(f"/ports/{port_id}", params=query)
            # A proxy, or a wrong endpoint, answers 404 too.
            if reply.status_code == 404 and "PortNotFound" in reply.text:
                return None
            return _port(body_of(reply)["port"])

    def _ports(self, **filters: str) -> list[NeutronPort]:
        return [_port(each) for each in self._list("ports", filters)]

    def _own_agents(self, names: list[str], **filters: str) -> list[Agent]:
        with asking("list its agents"):
            listed = [_agent(each) for each in self._list("agents", filters)]
        return hostname.own_agents(names, listed)

    def _having(
        self, name: str, field: str, values: Collection[str], **more: object
    ) -> Iterator[_Json]:
        ordered = sorted(values)
        for start in range(0, len(ordered), _VALUES_IN_A_FILTER):
            some = ordered[start : start + _VALUES_IN_A_FILTER]
            yield from self._list(
                name, {field: some, "limit": _PAGE_SIZE, **more}
            )

    def _list(self, name: str, query: Mapping[str, object]) -> Iterator[_Json]:
        """Yield every item. Openstacksdk would stop at an empty page."""
        key = name.replace("-", "_")
        with asking(f"list its {name}"):
            for _ in range(_MAX_PAGES):
                page = body_of(self._api.get(f"/{name}", params=query))
                yield from page[key]
                if (following := _next_query(page, key)) is None:
                    return
                if following == query:
                    break
                query = following
        raise exceptions.UnavailableError(
            f"neutron: cannot list its {name}: the pages do not end"
        )

    def _writing(self, what: str) -> contextlib.AbstractContextManager[None]:
        if not self.may_write:
            raise ForbiddenError(
                f"neutron: cannot {what}: these credentials may only watch"
            )
        return asking(what)


def _too_weak(unseen: str) -> exceptions.UsageError:
    return exceptions.UsageError(
        f"these credentials cannot see {unseen}: they need the role service, "
        "and neutron needs the lines of 'xenbridge credential --print policy'"
    )


def _only_at(revision: int | None) -> dict[str, str]:
    if revision is None:
        return {}
    return {"If-Match": f"revision_number={revision}"}


def _filter_for(name_or_id: str) -> tuple[str, str]:
    is_id = naming.UUID.fullmatch(name_or_id.lower())
    return ("id", name_or_id.lower()) if is_id else ("name", name_or_id)


def _binding(port_id: str, host: str) -> str:
    return f"/ports/{port_id}/bindings/{parse.quote(host, safe='')}"


def _next_query(page: _Json, name: str) -> Mapping[str, object] | None:
    """Return the next page's query. The link's host may be unreachable."""
    for link in page.get(f"{name}_links") or ():
        if link["rel"] == "next":
            return parse.parse_qs(parse.urlsplit(link["href"]).query)
    return None


def _typed(kind: type[T], value: object) -> T:
    if type(value) is not kind:
        raise TypeError(f"{value!r:.40} is not of type {kind.__name__}")
    return value


def _agent(found: _Json) -> Agent:
    options = found.get("configurations") or {}
    # The OVS agent's, the Linux bridge agent's, and OVN's "net:bridge,…".
    physnets = [
        *options.get("bridge_mappings", ()),
        *options.get("interface_mappings", ()),
        *re.findall(r"([^,:\s]+):", options.get("bridge-mappings", "")),
    ]
    return Agent(
        found["agent_type"],
        _typed(bool, found["alive"]),
        _typed(str, found["host"]),
        frozenset(physnets),
    )


def _port(found: _Json) -> NeutronPort:
    with asking("read a port"):
        if "binding:host_id" not in _typed(dict, found):
            raise _too_weak("every project's ports and their bindings")
        return NeutronPort(
            id=found["id"],
            mac=found["mac_address"].lower(),
            network_id=found["network_id"],
            subnet_ids=tuple(
                each["subnet_id"] for each in found.get("fixed_ips") or ()
            ),
            device_id=found.get("device_id") or "",
            device_owner=found.get("device_owner") or "",
            is_enabled=_typed(bool, found.get("admin_state_up", True)),
            has_port_security=bool(found.get("port_security_enabled", True)),
            status=found.get("status", ""),
            host=found["binding:host_id"] or "",
            vnic_type=found.get("binding:vnic_type", "normal"),
            vif_type=found.get("binding:vif_type", ""),
            vif_details=_typed(dict, found.get("binding:vif_details") or {}),
            profile=_typed(dict, found.get("binding:profile") or {}),
            revision=found.get("revision_number"),
            project_id=found.get("project_id") or "",
            groups=frozenset(found.get("security_groups") or ()),
            updated_at=found.get("updated_at") or "",
            description=found.get("description") or "",
        )


def _network(found: _Json) -> NeutronNetwork:
    if "provider:network_type" not in found and "segments" not in found:
        raise _too_weak("a network's segments")
    vlans = {"flat": 0, "vlan": found.get("provider:segmentation_id")}
    return NeutronNetwork(
        *(found["id"], found["name"], found["project_id"]),
        _typed(int, found["mtu"]),
        found.get("provider:physical_network") or "",
        vlans.get(found.get("provider:network_type", "")),
        tuple(found.get("tags") or ()),
    )
