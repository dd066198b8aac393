# SPDX-License-Identifier: Apache-2.0
"""Facts about ports, from neutron's API through openstacksdk."""

from __future__ import annotations

from collections.abc import Iterator
import contextlib
import dataclasses
import functools
import socket
from typing import Any

from os_vif_xenbridge import exceptions, naming
from os_vif_xenbridge.wiring import USUAL_BRIDGE

_NOT_GUESTS = ("network:", "trunk:")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Port:
    id: str
    mac: str
    network_id: str = ""
    device_id: str = ""
    device_owner: str = ""
    is_enabled: bool = True
    status: str = ""
    host: str = ""
    """Empty while it is unbound."""
    vnic_type: str = "normal"
    vif_type: str = ""
    vif_details: dict[str, Any] = dataclasses.field(default_factory=dict)
    revision: int | None = None

    @property
    def is_for_a_guest(self) -> bool:
        return not self.device_owner.startswith(_NOT_GUESTS)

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
        return named or USUAL_BRIDGE, qbr


class Neutron:
    """:param host: what neutron calls this host, if that is configured."""

    def __init__(self, cloud: str | None, host: str, timeout: float) -> None:
        self._api = _connect(cloud, timeout)
        self._configured_host = host
        self._mtus: dict[str, int | None] = {}

    @functools.cached_property
    def host(self) -> str:
        """An agent goes by the short name, and OVN often by the full one."""
        if self._configured_host:
            return self._configured_host
        for name_of_host in (socket.gethostname, socket.getfqdn):
            if self._has_agents(host=name_of_host()):
                return name_of_host()
        self._require_admin()
        raise exceptions.UsageError(
            f"neutron has no agent on {socket.gethostname()!r}: set host in "
            "[DEFAULT] to this host's name in 'openstack network agent list'"
        )

    def port(self, name_or_id: str) -> Port | None:
        key = "name"
        if naming.UUID.fullmatch(name_or_id.lower()):
            key, name_or_id = "id", name_or_id.lower()
        # Neutron takes an empty filter for none.
        found = self._ports(**{key: name_or_id}) if name_or_id else []
        if len(found) > 1:
            raise exceptions.UsageError(
                f"{len(found)} ports are called {name_or_id!r}, such as "
                f"{found[0].id} and {found[1].id}: give the id"
            )
        return found[0] if found else None

    def ports_here(self) -> list[Port]:
        self._require_admin()
        found = self._ports(binding_host_id=self.host)
        return [p for p in found if p.host == self.host and p.is_for_a_guest]

    def all_port_ids(self) -> frozenset[str]:
        self._require_admin()
        # Another cloud's list would make an orphan of every port here.
        if not self._has_agents(host=self.host):
            raise exceptions.UsageError(
                f"this neutron has no agent on {self.host!r}: is it this "
                "host's cloud?"
            )
        with _asking("list the ports"):
            found = list(self._api.ports(fields=["id", "binding:host_id"]))
        if any(port.binding_host_id is None for port in found):
            raise _not_admin()
        return frozenset(port.id for port in found)

    def mtu(self, port: Port) -> int | None:
        if (network_id := port.network_id) not in self._mtus:
            with _asking(f"show network {network_id}"):
                self._mtus[network_id] = self._api.get_network(network_id).mtu
        return self._mtus[network_id] or None

    def bind(self, port: Port, host: str) -> Port:
        """Fail if anyone has changed the port since it was read."""
        with _asking(f"change the binding of port {port.id}"):
            return _port(
                self._api.update_port(
                    port.id, if_revision=port.revision, binding_host_id=host
                )
            )

    def _ports(self, **filters: str) -> list[Port]:
        with _asking("list the ports"):
            return [_port(each) for each in self._api.ports(**filters)]

    def _has_agents(self, **filters: str) -> bool:
        with _asking("list its agents"):
            return any(True for _ in self._api.agents(**filters))

    def _require_admin(self) -> None:
        """Others get a shorter list of ports, and no error; and no agents."""
        if not self._has_agents():
            raise _not_admin()


def _not_admin() -> exceptions.UsageError:
    return exceptions.UsageError(
        "these credentials cannot see every project's ports and their "
        "bindings: use an admin's"
    )


def _port(found: Any) -> Port:
    if found.binding_host_id is None:
        raise _not_admin()
    return Port(
        id=found.id,
        mac=found.mac_address.lower(),
        network_id=found.network_id,
        device_id=found.device_id,
        device_owner=found.device_owner,
        is_enabled=found.is_admin_state_up,
        status=found.status,
        host=found.binding_host_id,
        vnic_type=found.binding_vnic_type,
        vif_type=found.binding_vif_type,
        vif_details=found.binding_vif_details or {},
        revision=found.revision_number,
    )


def _connect(cloud: str | None, timeout: float) -> Any:
    # It is an extra, and takes a second to import.
    try:
        from keystoneauth1 import exceptions as keystone
        import openstack
    except ImportError as error:
        raise exceptions.UsageError(
            f"--from-neutron needs os-vif-xenbridge[neutron]: {error}"
        ) from None
    with _asking("connect"):
        try:
            return openstack.connect(cloud=cloud, api_timeout=timeout).network
        except (
            openstack.exceptions.ConfigException,
            keystone.AuthPluginException,
        ) as error:
            raise exceptions.UsageError(
                f"no credentials for neutron ({error}): give --os-cloud, or "
                "set the OS_* variables"
            ) from None


@contextlib.contextmanager
def _asking(what: str) -> Iterator[None]:
    from keystoneauth1.exceptions import ClientException
    from openstack.exceptions import SDKException

    try:
        yield
    except (ClientException, SDKException) as error:
        cause = " ".join(str(error).split())
        raise exceptions.UnavailableError(
            f"neutron: cannot {what}: {cause}"
        ) from None
