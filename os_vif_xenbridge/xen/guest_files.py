# SPDX-License-Identifier: Apache-2.0
"""Tell the operator how to keep an adoption after the guest's next boot."""

from __future__ import annotations

import contextlib
import pathlib
import shlex

from os_vif_xenbridge.model.snapshot import Stray
from os_vif_xenbridge.model.wiring import Wiring
from os_vif_xenbridge.xen import guest_config

_XL_FILES = ("etc/xen/*.cfg", "etc/xen/auto/*")
_LIBVIRTS_RUNNING_GUESTS = "run/libvirt/libxl"
_NOVAS_METADATA = "openstack.org/xmlns/libvirt/nova"


def advice(
    stray: Stray, wiring: Wiring, root: pathlib.Path = pathlib.Path("/")
) -> str:
    if stray.is_under_xapi or not stray.devices:
        return ""
    name = stray.instance_name
    domain = _text(root / _LIBVIRTS_RUNNING_GUESTS / f"{name}.xml")
    if _NOVAS_METADATA in domain or not name:
        return (
            "with compute_driver set to ours, run: openstack server reboot "
            f"--hard {wiring.instance_id}"
        )
    script = root / "etc/xen/scripts" / guest_config.SCRIPT
    first = "" if script.exists() else "run 'xenbridge install'; then "
    if domain:
        return first + _for_libvirt(name, wiring)
    return first + _for_xl(name, wiring, _xl_file(wiring.mac, root))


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


def _xl_file(mac: str, root: pathlib.Path) -> str:
    """Find the guest's file by its MAC address. xl does not record it."""
    found = {
        path.resolve()
        for pattern in _XL_FILES
        for path in root.glob(pattern)
        if mac in _text(path).lower()
    }
    return str(found.pop()) if len(found) == 1 else ""


def _text(path: pathlib.Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text(errors="replace")
    return ""
