# SPDX-License-Identifier: Apache-2.0
"""Could a VM get its network now, on each member?"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.health import daemon_status
from os_vif_xenbridge.model.outcomes import FAILED
from os_vif_xenbridge.neutron.access import Access
from os_vif_xenbridge.pool import findings, networks
from os_vif_xenbridge.pool.config import Member
from os_vif_xenbridge.pool.view import View

_Result = tuple[str, str]
"""A state, and its detail."""


def status(pool: View, access: Access) -> Iterator[tuple[str, str, str, str]]:
    """Yield each part, its state, a detail, and its member if it has one."""
    state, detail = daemon_status.status()
    yield "daemon", "ok" if state == "ok" else FAILED, detail, ""
    yield "xapi", "ok", f"pool {pool.config.uuid}", ""
    yield "neutron", *_tried(_neutron, access), ""
    yield "networks", *_tried(_networks, pool, access), ""
    for new in findings.new_members(pool.config, pool.xapi.records):
        yield "ssh", FAILED, str(new), ""
    for name, cause in pool.unreachable.items():
        yield "ssh", FAILED, cause, name
    for member, link in pool.links.items():
        yield "ssh", "ok", member.address, member.host
        keeper = "".join(link.printed.split()[-1:])
        state = "ok" if keeper == "active" else FAILED
        yield "keeper", state, f"its unit is {keeper}", member.host
        yield "physical-link", *_tried(_link, pool, member), member.host
        yield "agent", *_tried(_agent, access, member), member.host


def _tried(check: Callable[..., _Result], *arguments: object) -> _Result:
    try:
        return check(*arguments)
    except exceptions.XenbridgeError as error:
        return FAILED, str(error)


def _neutron(access: Access) -> _Result:
    neutron = access.client()
    neutron.shows_all_ports()
    if not neutron.may_write:
        return FAILED, "the credentials may only watch"
    return "ok", "the credentials may change ports"


def _networks(pool: View, access: Access) -> _Result:
    found = networks.read(access.client(), pool.xapi.records).values()
    offered = [each for each in found if networks.TAG in each.tags]
    for each in offered:
        if obstacle := networks.obstacle(each, dict(pool.config.physnets)):
            return "warning", f"network {each.name or each.id} {obstacle}"
    if not offered:
        return "warning", (
            f"none is offered: run 'openstack network set --tag "
            f"{networks.TAG} NETWORK'"
        )
    return "ok", ", ".join(sorted(each.name or each.id for each in offered))


def _link(pool: View, member: Member) -> _Result:
    host, links = pool.hosts[member], pool.links_of(member)
    for fault in host.link_faults(links):
        return FAILED, str(fault)
    switch = host.member_switch(links)
    if not (switch and switch.is_open and switch.has_agent):
        return FAILED, "it is closed, until the daemon has started the agent"
    return "ok", ", ".join(f"{k.physnet} on {k.xapi_bridge}" for k in links)


def _agent(access: Access, member: Member) -> _Result:
    neutron = access.client()
    if not neutron.has_live_agent(member.host):
        return FAILED, "neutron has not heard from it: see the daemon's log"
    return "ok", "neutron calls it alive"
