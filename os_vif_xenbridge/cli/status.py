# SPDX-License-Identifier: Apache-2.0
"""``xenbridge status``: could a plug work now?"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator
import functools
from typing import Any

from os_vif_xenbridge import exceptions, wiring
from os_vif_xenbridge.cli import base, configuration, exits, inventory

_OK = "ok"
_UNUSED = "unused"
_WARNING = "warning"
_UNKNOWN = "unknown"

_DRIVERS = ("xenbridge.XenDriver", "xenbridge.LibvirtDriver")

_Verdict = tuple[str, str]


class Status(base.Table):
    """Say whether a plug could work now."""

    COLUMNS = ("part", "state", "detail")

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        base.add_bridge(parser)

    def rows(self, args: argparse.Namespace) -> Any:
        here = self.host
        self._in_kernel = inventory.kernel_marks(here)
        self._has_ovs = inventory.has_ovs(here, self._in_kernel)
        verdicts = dict(self._of_ovs(args.bridge or wiring.USUAL_BRIDGE))
        verdicts["privsep"] = self._of_privsep()
        verdicts["xapi"] = _attempt(self._of_xapi)
        verdicts["nova"] = _of_nova()
        if any(state == base.FAILED for state, _ in verdicts.values()):
            self.status = exits.TROUBLE
        return [(part, *verdict) for part, verdict in verdicts.items()]

    def _of_ovs(self, bridge: str) -> Iterator[tuple[str, _Verdict]]:
        probes: dict[str, Callable[[], _Verdict]] = {
            "ovsdb": self._of_ovsdb,
            "ovs-vswitchd": self._of_vswitchd,
            "integration-bridge": functools.partial(self._of_bridge, bridge),
        }
        foregone = None
        if not self._has_ovs:
            foregone = _UNUSED, "no datapath, and ovsdb_connection is not set"
        for part, probe in probes.items():
            verdict = foregone or _attempt(probe)
            yield part, verdict
            if part == "ovsdb" and verdict[0] == base.FAILED:
                foregone = _UNKNOWN, "only OVSDB can tell"

    def _of_ovsdb(self) -> _Verdict:
        self.host.switch.read(lambda view: None, inventory.deadline(self.host))
        return _OK, self.host.settings.ovsdb_connection

    def _of_vswitchd(self) -> _Verdict:
        self.host.switch.probe(inventory.deadline(self.host))
        return _OK, "it acts on changes"

    def _of_bridge(self, name: str) -> _Verdict:
        bridge = self.host.switch.read(
            lambda view: view.bridge(name), inventory.deadline(self.host)
        )
        if bridge is None:
            return base.FAILED, f"{name} is missing: start neutron's agent"
        return _OK, f"{name}, on the {bridge.datapath} datapath"

    def _of_privsep(self) -> _Verdict:
        wants_veth = self.host.settings.link_type == wiring.LinkType.VETH
        if self.host.is_remote:
            if wants_veth:
                return base.FAILED, "link_type = veth needs a local XAPI"
            return _UNUSED, "the hypervisor is remote"
        try:
            self.host.kernel.probe(inventory.deadline(self.host))
        except exceptions.XenbridgeError as error:
            if wants_veth or self._in_kernel or not self._has_ovs:
                return base.FAILED, str(error)
            return _WARNING, f"only patch links will work: {error}"
        return _OK, "the helper can change devices"

    def _of_xapi(self) -> _Verdict:
        if self.host.pool is None:
            return _UNUSED, "xenapi_url is not set"
        member = self.host.pool.probe(inventory.deadline(self.host))
        return _OK, f"logged in; this host is {member.name} ({member.uuid})"


def _attempt(probe: Callable[[], _Verdict]) -> _Verdict:
    try:
        return probe()
    except exceptions.XenbridgeError as error:
        return base.FAILED, str(error)


def _of_nova() -> _Verdict:
    driver = configuration.compute_driver()
    if not driver:
        files = ", ".join(configuration.files_read()) or "no file was read"
        return _UNUSED, f"compute_driver is not set ({files})"
    if driver in _DRIVERS:
        return _OK, f"compute_driver is {driver}"
    return _WARNING, (
        f"compute_driver is {driver}; only {' and '.join(_DRIVERS)} send "
        "new NICs here"
    )
