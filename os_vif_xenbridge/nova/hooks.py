# SPDX-License-Identifier: Apache-2.0
"""The parts of nova that the driver uses. None is a stable API.

If nova renamed one, our override would never be called, or libvirt would never
see a field that we set. Guests would then boot without a network.
"""

from __future__ import annotations

import inspect
from typing import Any

from nova import block_device, exception, safe_utils, utils
from nova.network import model, neutron, os_vif_util
from nova.objects import instance_action, migrate_data
from nova.privsep import linux_net
from nova.virt import configdrive
from nova.virt.libvirt import (
    blockinfo,
    config,
    driver,
    guest,
    host,
    migration,
    vif,
)
from nova.virt.libvirt import utils as libvirt_utils


def require(compute_driver: Any) -> None:
    _require(_hooks(compute_driver))


def require_for_xen(compute_driver: Any) -> None:
    _require(_xen_hooks(compute_driver))


def manager_of(virtapi: Any) -> Any:
    _require([(virtapi, "_compute")])
    manager = virtapi._compute
    used = (
        "_check_device_tagging _check_trusted_certs _get_power_state "
        "compute_task_api driver network_api query_client reportclient rt"
    )
    _require([(manager, used)])
    used = "get_instance_nw_info setup_networks_on_host unbind_ports"
    _require([(manager.network_api, used)])
    return manager


def signature(owner: object, name: str, arguments: str) -> inspect.Signature:
    """Return a method's signature, which must have these arguments."""
    _require([(owner, name)])
    method = safe_utils.get_wrapped_function(getattr(type(owner), name))
    found = inspect.signature(method)
    _refuse(
        [
            f"the argument {argument} of {_label(owner)}.{name}"
            for argument in arguments.split()
            if argument not in found.parameters
        ]
    )
    return found


def _require(hooks: list[tuple[object, str]]) -> None:
    """Raise, naming every hook that this nova lacks."""
    _refuse(
        [
            f"{_label(owner)}.{name}"
            for owner, names in hooks
            for name in names.split()
            if not hasattr(owner, name)
        ]
    )


def _refuse(missing: list[str]) -> None:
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
            "_create_guest_with_network _destroy _unplug_vifs "
            "attach_interface check_can_live_migrate_destination "
            "check_can_live_migrate_source detach_interface init_host",
        ),
        (instance_action.InstanceAction, "action_start get_by_request_id"),
        (
            instance_action.InstanceActionEvent,
            "event_finish_with_failure event_start",
        ),
        (instance_action.InstanceActionEventList, "get_by_action"),
        (utils, "safe_truncate"),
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
        (neutron, "get_client"),
        (safe_utils, "get_wrapped_function"),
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
            "_can_set_admin_password "
            "_undefine_domain default_root_device_name rescue "
            "_detach_from_live_and_wait_for_event "
            "_detach_sync _get_console_log_path "
            "_get_guest_config _get_instance_capabilities _handle_conn_event "
            "_hard_reboot _register_undefined_instance_details "
            "_update_host_specific_capabilities _uri "
            "destroy get_info "
            "migrate_disk_and_power_off "
            "prepare_for_spawn snapshot spawn static_traits suspend "
            "_has_numa_support _live_migration _live_migration_uri "
            "_live_snapshot finish_migration "
            "instance_exists live_migration_abort "
            "live_migration_force_complete post_live_migration_at_destination "
            "update_provider_tree",
        ),
        (migration, "get_updated_guest_xml"),
        (libvirt_utils, "extract_snapshot"),
        (config, "NOVA_NS"),
        (host, "libvirt"),
        (
            host.Host,
            "_connect _get_domain _libvirt_error_handler get_available_cpus "
            "get_connection get_memory_mb_total get_memory_mb_used "
            "get_online_cpus has_hyperthreading has_min_version "
            "list_guests list_instance_domains",
        ),
        (getattr(compute_driver, "_host", None), "_read_only _uri"),
        (vif.LibvirtGenericVIFDriver, "get_vif_model"),
        (
            guest.Guest,
            "get_all_devices get_power_state get_xml_desc is_active pause "
            "resume",
        ),
        (guest.Guest(None), "_domain"),
        (
            config.LibvirtConfigGuest(),
            "add_device cpu devices features membacking os_bootmenu "
            "os_smbios sysinfo virt_type",
        ),
        (
            config.LibvirtConfigGuestDisk(),
            "driver_cache driver_io source_device target_bus target_dev",
        ),
        (config.LibvirtConfigGuestInterface(), "model script"),
        (config.LibvirtConfigGuestSerial(), "source_path type"),
        (config.LibvirtConfigGuestVideo(), "type"),
        (
            block_device,
            "generate_device_name new_format_is_ephemeral new_format_is_swap",
        ),
        (blockinfo, "get_config_drive_type is_disk_bus_valid_for_virt"),
        (configdrive, "required_by"),
        (utils, "get_image_from_system_metadata"),
    ]


def _label(owner: object) -> str:
    return getattr(owner, "__name__", type(owner).__name__)
