# SPDX-License-Identifier: Apache-2.0
"""The fields that the fake only carries, so that replies have their real size.

Records share these values, so nothing may change one in place.
"""

from tests.support.xapi.database import NULL

_REF = "OpaqueRef:00000000-0000-4000-8000-000000000000"


def _all(value, names):
    return dict.fromkeys(names.split(), value)


VM = {
    **_all(
        "",
        "name_description PV_bootloader PV_kernel PV_ramdisk PV_args "
        "PV_bootloader_args PV_legacy_args PCI_bus domarch last_booted_record "
        "recommendations transportable_snapshot_id snapshot_metadata "
        "generation_id reference_label",
    ),
    **_all(
        NULL,
        "suspend_VDI scheduled_to_be_resident_on affinity guest_metrics "
        "parent protection_policy snapshot_schedule appliance suspend_SR",
    ),
    **_all(
        False,
        "is_default_template ha_always_run is_snapshot_from_vmpp "
        "is_vmss_snapshot has_vendor_device requires_reboot",
    ),
    **_all(
        [],
        "consoles VUSBs crash_dumps VTPMs snapshots tags children VGPUs "
        "attached_PCIs groups pending_guidances pending_guidances_full "
        "pending_guidances_recommended",
    ),
    **_all(
        {},
        "VCPUs_params HVM_boot_params last_boot_CPU_flags xenstore_data "
        "blobs blocked_operations snapshot_info bios_strings NVRAM platform",
    ),
    **_all(
        "1073741824",
        "memory_target memory_static_max memory_dynamic_max "
        "memory_dynamic_min memory_static_min",
    ),
    **_all("1", "user_version VCPUs_max VCPUs_at_startup"),
    **_all(
        "0",
        "start_delay shutdown_delay order version hardware_platform_version",
    ),
    **_all("restart", "actions_after_reboot actions_after_crash"),
    "actions_after_shutdown": "destroy",
    "actions_after_softreboot": "soft_reboot",
    "allowed_operations": [
        *("changing_NVRAM", "changing_dynamic_range", "changing_VCPUs"),
        *("changing_shadow_memory", "changing_static_range", "destroy"),
        *("make_into_template", "migrate_send", "export", "start_on"),
        *("start", "clone", "copy", "snapshot"),
    ],
    "domain_type": "hvm",
    "HVM_boot_policy": "BIOS order",
    "HVM_shadow_multiplier": 1.0,
    "memory_overhead": "11534336",
    "metrics": _REF,
    "snapshot_time": "19700101T00:00:00Z",
    "VBDs": [],
}

VIF = {
    **_all("", "status_detail ipv4_gateway ipv6_gateway"),
    **_all(
        [],
        "qos_supported_algorithms ipv4_allowed ipv6_allowed ipv4_addresses "
        "ipv6_addresses",
    ),
    **_all("None", "ipv4_configuration_mode ipv6_configuration_mode"),
    "allowed_operations": ["attach"],
    "metrics": _REF,
    "runtime_properties": {},
    "status_code": "0",
}

NETWORK = {
    **_all([], "allowed_operations tags purpose"),
    **_all({}, "current_operations blobs assigned_ips"),
}
