# SPDX-License-Identifier: Apache-2.0
"""A command's look at the whole pool. It has its own links, and no daemon."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent import futures
import contextlib
import dataclasses
import functools
import xmlrpc.client

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.health.check import ERROR, Finding
from os_vif_xenbridge.health.why.steps import BROKEN, Step
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.model.pool import PhysicalLink
from os_vif_xenbridge.pool import dom0, findings, nics, records, ssh
from os_vif_xenbridge.pool.config import Config, Member
from os_vif_xenbridge.pool.records import VIF, NicKey
from os_vif_xenbridge.pool.xapi import Xapi

_ALWAYS = xmlrpc.client.DateTime("19700101T00:00:00Z")


@dataclasses.dataclass
class View:
    config: Config
    xapi: Xapi
    links: dict[Member, ssh.Link]
    hosts: dict[Member, Host]
    unreachable: dict[str, str]
    """The cause, by the member's name."""

    def links_of(self, member: Member) -> list[PhysicalLink]:
        return self.xapi.records.links(member.uuid, self.config.physnets)

    def findings(self) -> list[tuple[Finding, tuple[str, ...]]]:
        """Return each with the name of its member, if it has one."""
        pool = self.xapi.records
        found = findings.of_pool(
            self.config, pool, self.unreachable, self.closed
        )
        return [
            *((each, ("",)) for each in found),
            *(
                (Finding(None, each, ERROR), (member.host,))
                for member, host in self.hosts.items()
                for each in host.link_faults(self.links_of(member))
            ),
        ]

    def broken_steps(self, word: str) -> list[Step]:
        """Explain those of a VM's NICs that no member has plugged."""
        unfiltered = findings.unfiltered_vifs(self.xapi.records)
        causes = {
            **{
                vif: findings.closed_nic(vif, c)
                for vif, c in self.closed.items()
            },
            **{vif: findings.unfiltered_nic(vif) for vif in unfiltered},
        }
        return [
            Step(None, "port", BROKEN, str(cause))
            for vif, cause in causes.items()
            if word == vif.vm.name
            or word.lower() in (vif.vm.uuid, vif.key.mac)
        ]

    @functools.cached_property
    def closed(self) -> dict[VIF, str]:
        """Return the running VMs' NICs that their members have not plugged."""
        plugged = {
            (member.uuid, w.instance_id, NicKey(w.waiting_bridge, w.mac))
            for member, host in self.hosts.items()
            for w in (nic.wiring for nic in host.snapshot().nics.values())
        }
        return {
            vif: self._cause(vif)
            for vif in self.xapi.records.all_vifs()
            if records.is_waiting(vif.key) and vif.vm.member
            if (vif.vm.member, vif.vm.uuid, vif.key) not in plugged
        }

    def _cause(self, vif: VIF) -> str:
        if all(member.uuid != vif.vm.member for member in self.hosts):
            return "see its member's finding"
        messages = self.xapi.call("message.get", "VM", vif.vm.uuid, _ALWAYS)
        ours = [
            m for m in messages.values() if m["name"] == nics.message_name(vif)
        ]
        if ours:
            return str(max(ours, key=lambda each: each["timestamp"])["body"])
        return "see 'xenbridge status', and the daemon's log"


@contextlib.contextmanager
def opened(config: Config, settings: Settings) -> Iterator[View]:
    settings = dataclasses.replace(settings, os_cloud=config.cloud or "")
    links, hosts, unreachable = {}, {}, {}
    with contextlib.ExitStack() as stack:
        with futures.ThreadPoolExecutor(len(config.members)) as threads:
            started = {
                member: threads.submit(
                    stack.enter_context,
                    ssh.link(member.address, dom0.KEEPERS_STATE),
                )
                for member in config.members
            }
        for member, future in started.items():
            try:
                links[member] = future.result()
            except exceptions.XenbridgeError as error:
                unreachable[member.host] = str(error)
                continue
            hosts[member] = Host(links[member].switch(settings, member))
            stack.callback(hosts[member].close)
        failures = [*unreachable.values()]
        for link in links.values():
            xapi = stack.enter_context(
                contextlib.closing(Xapi(link, settings))
            )
            try:
                xapi.follow()
                xapi.require_pool(config.uuid)
                break
            except exceptions.XenbridgeError as error:
                failures.append(str(error))
        else:
            raise exceptions.UnavailableError("; ".join(failures))
        yield View(config, xapi, links, hosts, unreachable)
