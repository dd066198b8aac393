# SPDX-License-Identifier: Apache-2.0
"""The hypervisor as a whole, of which dom0 is only one guest."""

from __future__ import annotations

import contextlib
import pathlib
from typing import Any

from nova import exception
from nova.compute import power_state
from nova.virt.libvirt import driver as libvirt_driver
from nova.virt.libvirt import host as libvirt_host

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.install import script_status

_GUEST_TYPES = pathlib.Path("/sys/hypervisor/properties/capabilities")


def require_xen() -> None:
    if not _GUEST_TYPES.exists():
        raise exceptions.UnavailableError(
            "this host is not running Xen: boot the hypervisor, or on KVM "
            "set compute_driver = xenbridge.LibvirtDriver"
        )
    if "hvm-" not in _GUEST_TYPES.read_text():
        raise exceptions.UnavailableError(
            "this Xen cannot run HVM guests: turn on VT-x or AMD-V in the "
            "machine's firmware"
        )


def require_script() -> None:
    if not script_status.is_installed():
        raise exceptions.UnavailableError(
            "Xen lacks the hotplug script for guests' NICs: run 'xenbridge "
            "install' as root"
        )


class XenHost(libvirt_host.Host):  # type: ignore[misc]
    def require_libvirt(self) -> None:
        """Raise unless this is dom0, and we may use libvirt's Xen driver."""
        libvirt = libvirt_host.libvirt
        # Otherwise the library also prints each error.
        libvirt.registerErrorHandler(self._libvirt_error_handler, None)
        try:
            self._connect(self._uri, self._read_only).close()
        except libvirt.libvirtError as error:
            raise exceptions.UnavailableError(
                f"libvirt will not open {self._uri} ({error}): run "
                "nova-compute in dom0, in the group libvirt, with "
                "libvirt's Xen driver installed"
            ) from error

    def connect_to(self, uri: str) -> Any:
        return self._connect(uri, False)

    def definition(self, instance: Any) -> Any:
        with contextlib.suppress(exception.InstanceNotFound):
            return self.get_guest(instance).get_config()
        return None

    def undefine(self, instance: Any) -> None:
        """Remove a definition, and any image that libvirt-guests has saved.

        Xen refuses nova's other flags, and nova then tries again with none.
        """
        libvirt = libvirt_host.libvirt
        try:
            self._get_domain(instance).undefineFlags(
                libvirt.VIR_DOMAIN_UNDEFINE_MANAGED_SAVE
            )
        except exception.InstanceNotFound:
            pass
        except libvirt.libvirtError as error:
            if error.get_error_code() != libvirt.VIR_ERR_NO_DOMAIN:
                raise

    def unpause(self, instance: Any) -> None:
        guest = self.get_guest(instance)
        if guest.get_power_state(self) == power_state.PAUSED:
            guest.resume()

    def await_restart(self, instance: Any) -> None:
        """Return once libvirt is not between two domains of this guest.

        It restarts a guest within one job, and this query waits its turn.
        """
        libvirt = libvirt_host.libvirt
        try:
            self._get_domain(instance).memoryStats()
        except libvirt.libvirtError as error:
            # Any other error means that the guest is off, or gone.
            if error.get_error_code() == libvirt.VIR_ERR_OPERATION_TIMEOUT:
                raise exception.InternalError(
                    f"libvirt is still busy with the guest: {error}"
                ) from error

    def list_instance_domains(self, only_running: bool = True) -> list[Any]:
        domains = super().list_instance_domains(only_running)
        return [domain for domain in domains if domain.ID() != 0]

    def get_online_cpus(self) -> set[int]:
        # libvirt's Xen driver has a count of CPUs, but no map.
        return set(range(self.get_connection().getInfo()[2]))

    get_available_cpus = get_online_cpus

    def get_memory_mb_used(self) -> int:
        # Nova would take dom0's free memory for the machine's.
        free_mb = self.get_connection().getFreeMemory() // 2**20
        return int(self.get_memory_mb_total() - free_mb)

    def has_min_version(
        self, lv_ver: Any = None, hv_ver: Any = None, hv_type: Any = None
    ) -> bool:
        """Check a version, but skip nova's minimum QEMU version.

        Xen's version is below every QEMU's, which correctly hides QEMU's
        features.
        """
        if hv_type and not (lv_ver or hv_ver):
            # Nova asks this before a live snapshot, which the driver takes.
            return True
        if hv_ver in (
            libvirt_driver.MIN_QEMU_VERSION,
            libvirt_driver.NEXT_MIN_QEMU_VERSION,
        ):
            hv_ver = None
        return bool(super().has_min_version(lv_ver, hv_ver, hv_type))
