# SPDX-License-Identifier: Apache-2.0
"""The XAPI back end: a network for each port, and the VM's VIF on it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
import contextlib
import functools

from oslo_log import log as logging

from os_vif_xenbridge import backend, config, exceptions, wiring
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.xapi import (
    changes,
    client,
    comparison,
    hotplug,
    removal,
    reports,
    transport,
)
from os_vif_xenbridge.xapi.survey import Call, Survey, Surveyor

LOG = logging.getLogger(__name__)

# Each of a VM's other 15 NICs may take the device number that a plug chose.
_MOST_SURVEYS = 20


class Pool:
    """A pool of XenServer or XCP-ng hosts, as seen from one of them.

    :param dial: makes the transport to an address. The fake XAPI has one.
    """

    def __init__(
        self,
        settings: config.Settings,
        dial: client.Dial = transport.Transport,
    ) -> None:
        self._api = client.Client(settings, dial)
        self._host_option = settings.xenapi_host
        self.is_remote = not self._api.address.path

    def plug(
        self, nic: wiring.Wiring, deadline: Deadline, undo: list[backend.Undo]
    ) -> None:
        surveyor = self._surveyor(deadline)
        editor = changes.Changes(self._api, surveyor.host, nic, deadline, undo)
        for _ in range(_MOST_SURVEYS):
            with (
                contextlib.suppress(changes.OvertakenError),
                client.tolerating("HANDLE_INVALID"),
            ):
                return _mend(surveyor.nic(nic), nic, editor)
        raise exceptions.ConflictError(
            f"something else keeps changing XAPI's records for port "
            f"{nic.port_id}; plug again"
        )

    @contextlib.contextmanager
    def unplugging(
        self, port_id: str, instance_id: str | None, deadline: Deadline
    ) -> Iterator[None]:
        """Detach the VIF, let the caller unwire, then drop the network."""
        surveyor = self._surveyor(deadline)
        survey = surveyor.port(port_id)
        network = removal.network_of(survey, port_id)
        for vm, vif in removal.vifs_to_remove(survey, port_id, instance_id):
            if vif.is_attached and vm.host:
                hotplug.detach(self._api, vm, vif.ref, deadline)
            # The VM may have been destroyed meanwhile, and its VIFs with it.
            with client.tolerating("HANDLE_INVALID"):
                mark = vif.mark or (network.mark if network else "")
                removal.remember_device(surveyor.call, vm, vif, mark)
                surveyor.call("VIF.destroy", vif.ref)
        yield
        if network:
            removal.drop_network_if_empty(surveyor, port_id)

    def compare(
        self, nics: Sequence[wiring.Wiring], deadline: Deadline
    ) -> dict[str, list[backend.Difference]]:
        surveyor = self._surveyor(deadline)
        survey = surveyor.nic(nics[0]) if len(nics) == 1 else surveyor.pool()
        return {
            nic.port_id: [
                finding.difference
                for finding in comparison.compare(survey, nic)
            ]
            for nic in nics
        }

    def marks(self, deadline: Deadline) -> dict[str, str]:
        """Return our networks' marks by bridge, for the whole pool."""
        survey = Survey(host="")
        survey.add_networks(
            self._api.call(deadline, "network.get_all_records")
        )
        return {
            bridge: network.mark
            for bridge, network in survey.networks.items()
            if network.port_id
        }

    def close(self) -> None:
        """Log out."""
        self._api.close()

    def probe(self, deadline: Deadline) -> reports.Member:
        """Log in, and say which member this host is."""
        surveyor = self._surveyor(deadline)
        record = surveyor.call("host.get_record", surveyor.host)
        return reports.Member(record["uuid"], record["name_label"])

    def guests(
        self, nics: Sequence[wiring.Wiring], deadline: Deadline
    ) -> dict[str, reports.Guest]:
        """Return each port's VM, leaving out the ports that have none."""
        survey = self._surveyor(deadline).pool()
        return {
            nic.port_id: guest
            for nic in nics
            if (guest := reports.guest(survey, nic))
        }

    def unused_networks(self, deadline: Deadline) -> dict[str, int | None]:
        """Return when each network of ours with no VIF was made, by port."""
        survey = self._surveyor(deadline).pool()
        return {
            network.port_id: network.since
            for network in survey.networks.values()
            if network.port_id and not survey.vifs_of(network)
        }

    def port_vifs(self, deadline: Deadline) -> list[reports.PortVIF]:
        """Return the VIFs on this host that carry a neutron port's id."""
        return list(reports.port_vifs(self._surveyor(deadline).pool()))

    def _surveyor(self, deadline: Deadline) -> Surveyor:
        call = functools.partial(self._api.call, deadline)
        return Surveyor(call, self._this_host(call, deadline))

    def _this_host(self, call: Call, deadline: Deadline) -> str:
        if self._host_option:
            return _host_called(call, self._host_option)
        if not self.is_remote:
            return self._host_of_socket(call, deadline)
        # Over TCP every login ends up with the coordinator.
        hosts = call("host.get_all")
        if len(hosts) != 1:
            raise config.invalid(
                "xenapi_host",
                f"must be set, since the pool has {len(hosts)} members",
            )
        return str(hosts[0])

    def _host_of_socket(self, call: Call, deadline: Deadline) -> str:
        # The session is an argument too, and the call may replace it.
        with client.tolerating("HANDLE_INVALID"):
            return str(
                call("session.get_this_host", self._api.handle(deadline))
            )
        return str(call("session.get_this_host", self._api.handle(deadline)))


def _host_called(call: Call, name: str) -> str:
    hosts = call("host.get_by_name_label", name)
    if len(hosts) == 1:
        return str(hosts[0])
    with client.tolerating("UUID_INVALID"):
        return str(call("host.get_by_uuid", name.lower()))
    raise config.invalid(
        "xenapi_host",
        f"{len(hosts)} members are called {name!r}: give a UUID"
        if hosts
        else f"no member of the pool has the UUID or name {name!r}",
    )


def _mend(survey: Survey, nic: wiring.Wiring, editor: changes.Changes) -> None:
    findings = comparison.compare(survey, nic)
    backend.require_mendable(finding.difference for finding in findings)
    if network := survey.networks.get(nic.interim_bridge):
        editor.network = network.ref
    for finding in findings:
        if finding.mend:
            LOG.debug("Mending %s", finding.difference)
            finding.mend(editor)
