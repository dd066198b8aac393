# SPDX-License-Identifier: Apache-2.0
"""``xenbridge gc``."""

from __future__ import annotations

import argparse
import functools
import logging
import os
import time
from typing import Any

from os_vif_xenbridge import marks
from os_vif_xenbridge.cli import base, exits, inventory, plugging, port_list

LOG = logging.getLogger(__name__)

_AN_HOUR = 3600


class Collect(base.Action):
    """List the wiring that no guest will use again, or remove it."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument(
            "--valid-ports",
            metavar="FILE",
            help="The output of 'openstack port list', run as an admin; - "
            "for standard input. Needed unless xenapi_url is set.",
        )
        parser.add_argument(
            "--min-age",
            type=seconds,
            default=_AN_HOUR,
            metavar="SECONDS",
            help="Spare what was plugged less than this long before the "
            "list was saved (default: %(default)s).",
        )
        parser.add_argument(
            "--remove", action="store_true", help="Remove the orphans."
        )

    def rows(self, args: argparse.Namespace) -> Any:
        if args.valid_ports is None and not self.host.pool:
            raise exits.UsageError(
                "a stopped guest's port looks like an orphan: give "
                "--valid-ports, or set xenapi_url"
            )
        valid = None
        if args.valid_ports is not None:
            valid = port_list.read(args.valid_ports)
        found = inventory.Inventory(self.host)
        orphans = _orphans(found, valid, args.min_age)
        why = "not in the list" if valid else "no VM in XAPI"
        if args.dry_run or not args.remove:
            return [(port_id, "orphan", why) for port_id in orphans]
        return self.carry_out(
            {p: functools.partial(_remove, found, p, why) for p in orphans}
        )


def seconds(text: str) -> int:
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


def _orphans(
    found: inventory.Inventory, valid: port_list.PortList | None, min_age: int
) -> list[str]:
    suspects = {
        port_id: _plugged_at(nic, found.host.is_remote)
        for port_id, nic in found.nics.items()
        if not nic.devices
    }
    if found.host.pool:
        suspects = _unknown_to_xapi(found, suspects, has_list=bool(valid))
    if valid:
        _require_this_clouds(valid, found)
        suspects = {p: t for p, t in suspects.items() if p not in valid.ids}
    cutoff = (valid.saved_at if valid else time.time()) - min_age
    orphans = sorted(p for p, since in suspects.items() if since <= cutoff)
    if young := len(suspects) - len(orphans):
        LOG.info("ports spared as too young for --min-age: %d", young)
    return orphans


def _unknown_to_xapi(
    found: inventory.Inventory, suspects: dict[str, float], has_list: bool
) -> dict[str, float]:
    """Keep the suspects that have no VIF, anywhere in the pool."""
    pool, deadline = found.host.pool, inventory.deadline(found.host)
    assert pool is not None
    unused = pool.unused_networks(deadline)
    networks = pool.marks(deadline)
    nics = [found.nics[port_id].wanted for port_id in suspects]
    # A VM may be about to get the VIF, unless neutron has dropped the port.
    expected = {} if has_list else pool.guests(nics, deadline)
    unknown = {
        nic.port_id: suspects[nic.port_id]
        for nic in nics
        if nic.port_id not in expected
        and (nic.port_id in unused or nic.interim_bridge not in networks)
    }
    # A reboot takes a host's bridges, and leaves their networks in XAPI.
    for port_id in unused.keys() - set(found.port_ids):
        unknown[port_id] = _rounded_up(unused[port_id] or 0)
    return unknown


def _require_this_clouds(
    valid: port_list.PortList, found: inventory.Inventory
) -> None:
    """Refuse a list of servers, say, or of another project's ports."""
    in_use = {port_id for port_id, nic in found.nics.items() if nic.devices}
    if in_use and not in_use & valid.ids:
        raise exits.UsageError(
            "the list has none of the ports that running guests use here, "
            f"such as {min(in_use)}: list every project's ports, as an admin"
        )
    for port_id in sorted(in_use - valid.ids):
        LOG.warning("port %s is not in the list, but is in use", port_id)


def _plugged_at(nic: inventory.Nic, is_remote: bool) -> float:
    """Return when the wiring was made, or else some time after that."""
    if nic.uplink:
        since = nic.uplink.external_ids.get(marks.SINCE_KEY, "")
        if since.isdecimal():
            return _rounded_up(int(since))
    if is_remote or not nic.wanted.needs_netlink:
        return 0
    # sysfs dates a device from the first look at it, which a plug takes.
    names = (nic.wanted.interim_bridge, nic.wanted.inner_end)
    return max(map(_first_seen, names))


def _rounded_up(since: int) -> float:
    return since + 1


def _first_seen(device: str) -> float:
    try:
        return os.stat(f"/sys/class/net/{device}").st_mtime
    except FileNotFoundError:
        return 0


def _remove(
    found: inventory.Inventory, port_id: str, why: str
) -> base.Outcome:
    if before := found.nics.get(port_id):
        now = inventory.afresh(found.host, before.wanted)
        if now and (now.devices or now.wanted != before.wanted):
            return base.Outcome(base.SKIPPED, "it has come into use")
    plugging.unplug(found, port_id)
    return base.Outcome("removed", why)
