# SPDX-License-Identifier: Apache-2.0
"""Tell the operator how to keep an adoption after the guest's next boot."""

from __future__ import annotations

import collections
import contextlib
import functools
import pathlib
import re
import shlex

from os_vif_xenbridge.model.snapshot import Stray
from os_vif_xenbridge.model.wiring import Wiring
from os_vif_xenbridge.xen import domains, guest_config

_XL_FILES = ("etc/xen/*.cfg", "etc/xen/auto/*")
_RUNNING_UNDER_LIBVIRT = "run/libvirt/libxl"
_MAC = re.compile(r"[0-9a-f]{2}(?::[0-9a-f]{2}){5}")


class GuestFiles:
    """The guests' configurations on this host. Each file is read once."""

    def __init__(self, root: pathlib.Path = pathlib.Path("/")) -> None:
        self._root = root
        self._read = functools.cache(_text)

    def advice(self, stray: Stray, wiring: Wiring) -> str:
        if stray.is_under_xapi or not stray.devices:
            return ""
        root, name = self._root, stray.instance_name
        domain = self._read(root / _RUNNING_UNDER_LIBVIRT / f"{name}.xml")
        if domains.NOVAS_NAMESPACE in domain or not name:
            return (
                "with compute_driver set to ours, run: openstack server "
                f"reboot --hard {wiring.instance_id}"
            )
        script = root / "etc/xen/scripts" / guest_config.SCRIPT
        first = "" if script.exists() else "run 'xenbridge install'; then "
        if domain:
            return first + _for_libvirt(name, wiring)
        found = self._xl_files_by_mac[wiring.mac]
        file = str(*found) if len(found) == 1 else ""
        return first + _for_xl(name, wiring, file)

    @functools.cached_property
    def _xl_files_by_mac(self) -> dict[str, set[pathlib.Path]]:
        # xl does not record which file a guest was started from.
        by_mac = collections.defaultdict(set)
        for pattern in _XL_FILES:
            for path in map(pathlib.Path.resolve, self._root.glob(pattern)):
                for mac in _MAC.findall(self._read(path).lower()):
                    by_mac[mac].add(path)
        return by_mac


def _for_xl(name: str, wiring: Wiring, file: str) -> str:
    bridge, script = guest_config.bridge_and_script(wiring, hotplug=True)
    # A reboot uses what the guest was started with, unless xl is told.
    update = shlex.join(["xl", "config-update", name, file or "FILE"])
    place = file or "the guest's FILE"
    return (
        f"in {place}, in the vif with mac={wiring.mac}, set "
        f"bridge={bridge},script={script} and run: {update}"
    )


def _for_libvirt(name: str, wiring: Wiring) -> str:
    bridge, script = guest_config.bridge_and_script(wiring, hotplug=True)
    edit = shlex.join(["virsh", "-c", "xen:///system", "edit", name])
    return (
        f"in the <interface> with address {wiring.mac}, set "
        f"<source bridge='{bridge}'/><script path='{script}'/> and remove any "
        f"<virtualport> and <vlan>, by running: {edit}"
    )


def _text(path: pathlib.Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text(errors="replace")
    return ""
