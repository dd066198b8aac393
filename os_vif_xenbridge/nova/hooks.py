# SPDX-License-Identifier: Apache-2.0
"""The parts of nova that the driver relies on, none of them a stable API.

Were one renamed, our override would never be called, or libvirt would never
see a field that we set, and guests would boot without a network.
"""

from __future__ import annotations

from typing import Any

from nova import block_device, exception
from nova.network import model, os_vif_util
from nova.objects import migrate_data
from nova.privsep import linux_net
from nova.virt.libvirt import config, driver, guest, host, vif


def require(compute_driver: Any) -> None:
    _require(_hooks(compute_driver))


def require_for_xen(compute_driver: Any) -> None:
    _require(_xen_hooks(compute_driver))


def _require(hooks: list[tuple[object, str]]) -> None:
    """Raise, naming every hook that this nova lacks."""
    missing = [
        f"{_label(owner)}.{name}"
        for owner, names in hooks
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
            "check_can_live_migrate_destination check_can_live_migrate_source",
        ),
        (vif.LibvirtGenericVIFDriver, "get_config plug unplug"),
        (os_vif_util, "nova_to_osvif_instance nova_to_osvif_vif"),
        (host.Host, "get_guest"),
        (guest.Guest, "get_config"),
        (
            config.LibvirtConfigGuestInterface(),
            "mac_addr net_type source_dev target_dev vportparams vporttype",
        ),
        (migrate_data.VIFMigrateData, "get_dest_vif source_vif"),
        (model.VIF, "get_meta"),
        (linux_net, "device_exists"),
    ]
    if hasattr(compute_driver, "vif_driver"):
        hooks.append((compute_driver.vif_driver, "host"))
    return hooks


def _xen_hooks(compute_driver: Any) -> list[tuple[object, str]]:
    return [
        (compute_driver, "_host capabilities"),
        (driver, "MIN_QEMU_VERSION NEXT_MIN_QEMU_VERSION"),
        (
            driver.LibvirtDriver,
            "_create_guest _detach_from_live_and_wait_for_event _detach_sync "
            "_get_console_log_path _get_guest_config "
            "_get_instance_capabilities _handle_conn_event "
            "_register_undefined_instance_details "
            "_update_host_specific_capabilities _uri attach_interface "
            "default_device_names_for_instance detach_interface emit_event "
            "get_device_name_for_instance get_info get_volume_connector "
            "migrate_disk_and_power_off prepare_for_spawn rebuild snapshot "
            "static_traits suspend",
        ),
        (host, "libvirt"),
        (
            host.Host,
            "_connect _libvirt_error_handler get_available_cpus "
            "get_connection get_memory_mb_total get_memory_mb_used "
            "get_online_cpus has_hyperthreading has_min_version "
            "list_instance_domains",
        ),
        (getattr(compute_driver, "_host", None), "_read_only _uri"),
        (vif.LibvirtGenericVIFDriver, "get_vif_model"),
        (guest.Guest, "get_all_devices is_active"),
        (
            config.LibvirtConfigGuest(),
            "add_device cpu devices features iothreads os_smbios sysinfo "
            "virt_type",
        ),
        (
            config.LibvirtConfigGuestDisk(),
            "driver_cache driver_io source_device target_bus target_dev",
        ),
        (config.LibvirtConfigGuestInterface(), "model mtu"),
        (config.LibvirtConfigGuestSerial(), "source_path type"),
        (config.LibvirtConfigGuestVideo(), "type"),
        (block_device, "generate_device_name"),
        (linux_net, "set_device_mtu"),
    ]


def _label(owner: object) -> str:
    return getattr(owner, "__name__", type(owner).__name__)
