# SPDX-License-Identifier: Apache-2.0
"""``pool setup`` and ``pool remove``. Either can be repeated."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
import contextlib
import dataclasses
import re
import shutil
from typing import NamedTuple

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.model.outcomes import FAILED
from os_vif_xenbridge.neutron.client import Neutron
from os_vif_xenbridge.pool import (
    actions,
    checks,
    config,
    convert,
    dom0,
    networks,
    records,
    ssh,
)
from os_vif_xenbridge.pool.config import Config, Member
from os_vif_xenbridge.pool.records import HOST_KEY, Record
from os_vif_xenbridge.pool.view import View
from os_vif_xenbridge.pool.xapi import Xapi


class Step(NamedTuple):
    subject: str
    result: str
    detail: str = ""


class Setup:
    """:param ask: takes a prompt, and returns root's password."""

    def __init__(
        self, settings: Settings, neutron: Neutron, ask: Callable[[str], str]
    ) -> None:
        self._settings = settings
        self._neutron = neutron
        self._ask = ask
        self._password: str | None = None
        self._before = config.load()

    def run(
        self, address: str, physnets: Mapping[str, str], cloud: str | None
    ) -> list[Step]:
        """:param physnets: the name or UUID of each one's XAPI network."""
        with self._xapi_of(address) as xapi:
            pool = xapi.records
            if self._before:
                xapi.require_pool(self._before.uuid)
            chosen = self._physnets(pool, physnets)
            old_ports = convert.old_ports(self._neutron, pool)
            old_names = {each.port.host for each in old_ports}
            members, steps = self._members(pool, old_names)
            if old_ports:
                _convert(xapi, self._neutron, members, old_ports, steps)
            for ref, host in pool.table("host").items():
                if member := members.get(host["uuid"]):
                    xapi.set_key("host", ref, HOST_KEY, member.host)
            Config(pool.uuid, (*members.values(),), chosen, cloud).save()
            if warning := checks.about_this_vm(xapi):
                steps.append(Step("this machine", "warning", warning))
        return steps

    def _physnets(
        self, pool: records.Records, given: Mapping[str, str]
    ) -> tuple[tuple[str, str], ...]:
        # The order numbers the bridges, so a new one goes last.
        chosen = dict(self._before.physnets if self._before else ()) | {
            name: checks.physical_network(pool, network)
            for name, network in given.items()
        }
        if not chosen:
            raise exceptions.UsageError(
                "give --physnet NAME=NETWORK: neutron's name of a physical "
                "network, and the XAPI network that has its NICs"
            )
        if len({*chosen.values()}) < len(chosen):
            raise exceptions.UsageError(
                f"each of {', '.join(chosen)} needs a XAPI network of its own"
            )
        return tuple(chosen.items())

    def _members(
        self, pool: records.Records, old_names: set[str]
    ) -> tuple[dict[str, Member], list[Step]]:
        known = self._before.members if self._before else ()
        members = {m.uuid: m for m in known if pool.has_member(m.uuid)}
        steps = []
        for host in pool.table("host").values():
            name = _name_in_neutron(host, old_names)
            member = Member(host["uuid"], host["address"], name)
            try:
                with self._xapi_of(member.address) as xapi:
                    xapi.require_pool(pool.uuid)
                ssh.run(member.address, dom0.install())
            except exceptions.XenbridgeError as error:
                steps.append(Step(name, FAILED, str(error)))
                continue
            members[member.uuid] = member
            key = ssh.fingerprint(member.address)
            steps.append(Step(name, "set-up", f"{member.address}, {key}"))
        if not members:
            raise exceptions.UnavailableError(steps[0].detail)
        return members, steps

    @contextlib.contextmanager
    def _xapi_of(self, address: str) -> Iterator[Xapi]:
        """Let this machine in, and see that the member can serve it."""
        checks.require_versions(address, self._log_in(address))
        with (
            ssh.link(address) as link,
            contextlib.closing(Xapi(link, self._settings)) as xapi,
        ):
            with checks.explaining_forwarding(link):
                xapi.follow()
            yield xapi

    def _log_in(self, address: str) -> str:
        script = f"{dom0.authorize(ssh.public_key())}\n{checks.VERSIONS}"
        with contextlib.suppress(ssh.DeniedError):
            return ssh.run(address, checks.VERSIONS)
        if self._password is None:
            key = ssh.fingerprint(address)
            self._password = self._ask(
                f"Root's password on {address} ({key}): "
            )
        try:
            return ssh.run(address, script, self._password)
        except ssh.DeniedError:
            raise exceptions.UsageError(
                f"member {address} does not accept root's password: if it "
                f"takes only keys, add {config.KEY}.pub to root's "
                "authorized_keys there"
            ) from None


def _name_in_neutron(host: Record, old_names: set[str]) -> str:
    """A label can change, and two pools may have the same."""
    label = host["name_label"]
    if stored := host["other_config"].get(HOST_KEY):
        label = stored
    elif label not in old_names:
        label = f"{host['hostname'].partition('.')[0]}-{host['uuid'][:8]}"
    return re.sub(r"[^\w.-]", "-", label, flags=re.ASCII)


def _convert(
    xapi: Xapi,
    neutron: Neutron,
    members: Mapping[str, Member],
    ports: Sequence[convert.OldPort],
    steps: list[Step],
) -> None:
    for step in steps:
        if step.result == FAILED:
            raise exceptions.UnavailableError(
                f"a conversion needs every member: {step.detail}"
            )
    for member in members.values():
        convert.require_old_agent_stopped(member.address)
    for ref, host in xapi.records.table("host").items():
        xapi.set_key("host", ref, HOST_KEY, members[host["uuid"]].host)
    for member in members.values():
        convert.give_back_bridges(xapi, member.address)
    convert.take_ports(neutron, xapi.records.uuid, ports)
    steps.append(Step("release 2.0", "converted", f"ports: {len(ports)}"))


def require_unused(pool: View) -> None:
    """Raise unless the set-up can be removed whole, with no NIC lost."""
    for cause in pool.unreachable.values():
        raise exceptions.UnavailableError(cause)
    vifs, vms = map(pool.xapi.records.table, ("vif", "vm"))
    waiting = pool.xapi.records.waiting_networks()
    names = sorted(
        {
            repr(vms[v["VM"]]["name_label"])
            for v in vifs.values()
            if v["network"] in waiting
        }
    )
    if names:
        raise exceptions.ConflictError(
            "these VMs, snapshots or templates have a NIC on one of neutron's "
            f"networks: {', '.join(names[:10])}{', …' * (len(names) > 10)}; "
            "give those NICs another network, or remove them"
        )


def remove(pool: View, neutron: Neutron) -> Iterator[Step]:
    """Call it once the daemon has stopped."""
    xapi, uuid = pool.xapi, pool.config.uuid
    ids = [each.id for each in networks.read(neutron, xapi.records).values()]
    for port in neutron.ports_with("network_id", ids):
        if owner := actions.Owner.of(port, uuid):
            made = owner.is_made
            (
                actions.Delete(port) if made else actions.Release(port, owner)
            ).run(neutron)
            yield Step(f"port {port.id}", "deleted" if made else "released")
    for ref, network in xapi.records.waiting_networks().items():
        networks.destroy(xapi, ref)
        yield Step(f"network {network['name_label']}", "removed")
    for ref in xapi.records.table("host"):
        xapi.set_key("host", ref, HOST_KEY, "")
    left = pool.config
    for member in pool.config.members:
        neutron.for_host(member.host).delete_agents()
        ssh.run(member.address, dom0.REMOVE)
        # It no longer lets us in, so a repeat must leave it out.
        left = dataclasses.replace(left, members=left.members[1:])
        left.save()
        yield Step(member.host, "removed")
    shutil.rmtree(config.DIRECTORY)
