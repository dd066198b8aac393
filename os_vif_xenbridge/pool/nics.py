# SPDX-License-Identifier: Apache-2.0
"""Work on one NIC: read its facts, decide, and change neutron or tell XAPI."""

from __future__ import annotations

from collections.abc import Callable, Mapping
import datetime
import logging

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.model import naming
from os_vif_xenbridge.neutron.access import Access
from os_vif_xenbridge.neutron.client import (
    NeutronNetwork,
    NeutronPort,
)
from os_vif_xenbridge.neutron.connection import TemporaryError
from os_vif_xenbridge.pool import actions, decide, records
from os_vif_xenbridge.pool.config import Config
from os_vif_xenbridge.pool.placements import Placements
from os_vif_xenbridge.pool.records import VIF, NicKey
from os_vif_xenbridge.pool.xapi import Xapi
from os_vif_xenbridge.reconcile import threads
from os_vif_xenbridge.reconcile.queue import Backoff

LOG = logging.getLogger(__name__)

_MAX_PAUSE_AFTER_A_FAILURE = 5.0
_MAX_PAUSE_WHILE_CLOSED = 30.0
_SECONDS_WHILE_UNDECIDED = 1.0
_WARNING = "3"


def message_name(vif: VIF) -> str:
    return f"xenbridge: NIC {vif.device} is closed"


def _holder(port: NeutronPort, pool: records.Records) -> records.VM | None:
    vm, old = pool.vm(port.device_id), naming.interim_bridge_name(port.id)
    if vm and any(vif.key.bridge == old for vif in pool.vifs_of(vm.uuid)):
        return vm._replace(is_busy=True)  # `convert` will move that NIC.
    return vm


class Nics:
    """What a worker does with a NIC. All workers share one.

    It keeps what neutron last said, so a NIC that is right costs no request.
    """

    def __init__(
        self,
        config: Config,
        access: Access,
        placements: Placements,
        xapi: Callable[[], Xapi],
    ) -> None:
        self.networks: Mapping[str, NeutronNetwork] = {}
        """By waiting bridge."""

        self.ports: dict[NicKey, NeutronPort] = {}
        self.unshared: set[NicKey] = set()
        """The moving NICs whose ports neutron would not share."""

        self.obstacles: dict[NicKey, str] = {}
        self._config = config
        self._hosts = {each.uuid: each.host for each in config.members}
        self._access = access
        self._placements = placements
        self._xapi = xapi
        self._groups: dict[str, Mapping[str, str]] = {}
        self._told: dict[NicKey, dict[str, str]] = {}
        self._failures = threads.FailureLog()
        self._retries = Backoff(_MAX_PAUSE_AFTER_A_FAILURE)
        self._rechecks = Backoff(_MAX_PAUSE_WHILE_CLOSED)

    def read_all(self) -> set[NicKey]:
        """Read the networks' ports. Return the NICs that are this pool's."""
        ids = [network.id for network in self.networks.values()]
        ports = self._access.client().ports_with("network_id", ids)
        self._groups = {}
        self.ports = {
            NicKey(records.waiting_bridge(port.network_id), port.mac): port
            for port in ports
            if actions.Owner.of(port, self._config.uuid)
        }
        keys = (vif.key for vif in self._xapi().records.all_vifs())
        return {*self.ports, *filter(records.is_waiting, keys)}

    def work_on(self, key: NicKey) -> float | None:
        """Return after how many seconds to do so again, if at all."""
        try:
            pause = self._work_on(key)
        except Exception as error:
            self.obstacles[key] = str(error)
            self._failures.failed(key, f"NIC {key.mac}", error)
            is_closed = key in self._told
            return (self._rechecks if is_closed else self._retries).count(key)
        self.obstacles.pop(key, None)
        self._failures.succeeded(key)
        return pause

    def _work_on(self, key: NicKey) -> float | None:
        verdict = decide.decide(self._facts(key))
        if verdict.action or verdict.closed:
            # Only a new answer can cause a change.
            verdict = decide.decide(self._facts(key, asks_neutron=True))
        if verdict.is_undecided:
            return _SECONDS_WHILE_UNDECIDED
        if verdict.action:
            return self._run(key, verdict.action)
        self._placements.publish(key, verdict)
        self._tell(key, verdict.closed)
        return self._rechecks.count(key) if verdict.closed else None

    def _facts(self, key: NicKey, asks_neutron: bool = False) -> decide.Facts:
        pool, network = self._xapi().records, self.networks.get(key.bridge)
        if network is None and asks_neutron and pool.vifs_with(key):
            # A list can be short for many reasons, so nothing changes.
            raise exceptions.UnavailableError(
                f"neutron does not show the network of bridge {key.bridge}"
            )
        if network and asks_neutron:
            self._read_port(key, network)
        port = self.ports.get(key)
        # A holder that had changed in between would lose its port to a copy.
        with pool.unchanging():
            vifs = pool.vifs_with(key)
            holder = _holder(port, pool) if port else None
        if not any(vif.vm.target for vif in vifs):
            self.unshared.discard(key)
        owner = actions.Owner.of(port, self._config.uuid)
        groups: Mapping[str, str] = {}
        if network and (
            any(vif.vm.groups for vif in vifs) or (owner and owner.has_tags)
        ):
            project = (port or network).project_id
            groups = self._groups_of(project, asks_neutron)
        return decide.Facts(
            key=key,
            pool=self._config.uuid,
            hosts=self._hosts,
            vifs=vifs,
            network=network,
            port=port,
            holder=holder,
            groups=groups,
            can_share=key not in self.unshared,
            now=datetime.datetime.now(datetime.timezone.utc),
        )

    def _read_port(self, key: NicKey, network: NeutronNetwork) -> None:
        if port := self._access.client().port_on(network.id, key.mac):
            self.ports[key] = port
        else:
            self.ports.pop(key, None)

    def _groups_of(
        self, project: str, asks_neutron: bool
    ) -> Mapping[str, str]:
        if asks_neutron or (groups := self._groups.get(project)) is None:
            groups = self._access.client().security_groups(project)
            self._groups[project] = groups
        return groups

    def _run(self, key: NicKey, action: actions.Action) -> float:
        # Something may keep undoing it.
        if pause := self._retries.remaining((key, action)):
            return pause
        self._retries.count((key, action))
        try:
            action.run(self._access.client())
            LOG.info("NIC %s: %s", key.mac, action.summary)
        except actions.CannotShareError:
            self.unshared.add(key)
        except exceptions.UnavailableError as error:
            if isinstance(action, actions.Create):
                self._tell_unless_temporary(key, error)
            raise
        self._read_port(key, self.networks[key.bridge])
        return 0

    def _tell_unless_temporary(self, key: NicKey, error: Exception) -> None:
        """Neutron may have no address left, or the project no quota."""
        if not isinstance(error, TemporaryError):
            vifs = self._xapi().records.vifs_with(key)
            self._tell(key, dict.fromkeys(vifs, str(error)))

    def _tell(self, key: NicKey, closed: Mapping[VIF, str]) -> None:
        """Put a message on each VM, once. XAPI would accept duplicates."""
        told = self._told.get(key, {})
        for vif, cause in closed.items():
            if told.get(vif.ref) != cause:
                LOG.warning(
                    "NIC %s of %s is closed: %s", vif.device, vif.vm, cause
                )
                self._xapi().call(
                    *("message.create", message_name(vif), _WARNING),
                    *("VM", vif.vm.uuid, cause),
                )
        self._told[key] = {vif.ref: cause for vif, cause in closed.items()}
        if not closed:
            del self._told[key]
