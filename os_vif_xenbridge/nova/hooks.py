# SPDX-License-Identifier: Apache-2.0
"""The parts of nova that the driver relies on, none of them a stable API.

Were one renamed, our override would never be called, or libvirt would never
see a field that we set, and guests would boot without a network.
"""

from __future__ import annotations

from typing import Any

from nova import exception
from nova.network import model, os_vif_util
from nova.objects import migrate_data
from nova.virt.libvirt import config, driver, guest, host, vif


def require(compute_driver: Any) -> None:
    """Raise, naming every hook that this nova lacks."""
    missing = [
        f"{_label(owner)}.{name}"
        for owner, names in _hooks(compute_driver)
        for name in names.split()
        if not hasattr(owner, name)
    ]
    if missing:
        raise exception.InternalError(
            "The xenbridge compute driver cannot work with this nova, which "
            f"lacks {', '.join(missing)}: upgrade os-vif-xenbridge"
        )


def _hooks(compute_driver: Any) -> list[tuple[object, str]]:
    hooks = [
        (compute_driver, "vif_driver"),
        (
            driver.LibvirtDriver,
            "check_can_live_migrate_destination check_can_live_migrate_source "
            "migrate_disk_and_power_off",
        ),
        (vif.LibvirtGenericVIFDriver, "get_config plug unplug"),
        (os_vif_util, "nova_to_osvif_instance nova_to_osvif_vif"),
        (host.Host, "get_guest"),
        (guest.Guest, "get_config"),
        (
            config.LibvirtConfigGuestInterface(),
            "mac_addr managed net_type source_dev target_dev vportparams "
            "vporttype",
        ),
        (migrate_data.VIFMigrateData, "get_dest_vif source_vif"),
        (model.VIF, "get_meta"),
    ]
    if hasattr(compute_driver, "vif_driver"):
        hooks.append((compute_driver.vif_driver, "host"))
    return hooks


def _label(owner: object) -> str:
    return getattr(owner, "__name__", type(owner).__name__)
