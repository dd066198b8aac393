# SPDX-License-Identifier: Apache-2.0
"""Move a running guest to another Xen host.

Nova's own code passes parameters that libvirt's Xen driver refuses, and
watches a job that has no statistics and cannot be aborted.
"""

from __future__ import annotations

from collections.abc import Iterator
import contextlib
import json
from typing import Any

from lxml import etree
from nova.virt.libvirt import host as libvirt_host
from nova.virt.libvirt import migration as libvirt_migration
from oslo_config import cfg
from oslo_log import log as logging
from oslo_utils import netutils

from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.xen import guest_config

LOG = logging.getLogger(__name__)

NO_SHARED_STORAGE = (
    "Xen can live-migrate an instance only if both hosts share its directory: "
    "use a cold migration"
)
NO_CONTROL = (
    "Xen cannot abort or hurry a live migration that has begun. It ends after "
    "five passes over the memory"
)
NOT_RESUMED = "Libvirt did not resume the guest afterwards: do a hard reboot"
UNKNOWN_END = (
    "The live migration failed, and libvirt does not say which host has the "
    "guest: compare 'virsh list --all' on both"
)

# Even an idle guest has a timer that is due sooner.
_SECONDS_TO_RUN = 10.0
_MAX_PAUSE = 0.5


def cpu_obstacle(source_info: str, destination_info: str) -> str:
    """Return why the destination's CPU would not do, or "".

    Xen does not compare the flags, and the guest would crash later.
    """
    source, destination = map(json.loads, (source_info, destination_info))
    if source["vendor"] != destination["vendor"]:
        return "The destination's CPU is of another vendor"
    if lacking := set(source["features"]) - set(destination["features"]):
        return f"The destination's CPU lacks {', '.join(sorted(lacking))}"
    return ""


def move(
    host: Any, instance: Any, uri: str, address: str | None, data: Any
) -> None:
    """Migrate the guest. If this raises, it has never run on the other host.

    :param uri: of the destination's libvirt.
    :param address: where the destination takes the memory, if it has said.
    """
    guest = host.get_guest(instance)
    libvirt = libvirt_host.libvirt
    parameters = {"destination_xml": _xml_for(instance, guest, data)}
    flags = (
        libvirt.VIR_MIGRATE_LIVE
        | libvirt.VIR_MIGRATE_PEER2PEER
        | libvirt.VIR_MIGRATE_PERSIST_DEST
        | libvirt.VIR_MIGRATE_UNDEFINE_SOURCE
        # If the destination's last reply is lost, libvirt resumes the source.
        # Two running copies would destroy the disk.
        | libvirt.VIR_MIGRATE_PAUSED
    )
    if _is_tunnelled(uri):
        flags |= libvirt.VIR_MIGRATE_TUNNELLED
    elif address:
        parameters["migrate_uri"] = f"tcp://{netutils.escape_ipv6(address)}"
    with _unpausing_there(host, instance, uri):
        guest._domain.migrateToURI3(uri, params=parameters, flags=flags)


def _is_tunnelled(uri: str) -> bool:
    """Send the memory inside libvirt's connection, if that is encrypted."""
    return bool(
        cfg.CONF.libvirt.live_migration_tunnelled
        or not uri.startswith("xen+tcp:")
    )


def _xml_for(instance: Any, guest: Any, data: Any) -> str:
    domain = etree.fromstring(
        libvirt_migration.get_updated_guest_xml(instance, guest, data, None)
    )
    ports = {
        vif["address"].lower(): vif["id"]
        for vif in instance.get_network_info()
    }
    # The destination may wire a port in another way, which our script handles.
    for nic in domain.iterfind("devices/interface"):
        port_id = ports[nic.find("mac").get("address").lower()]
        etree.strip_elements(nic, "script", "source", "virtualport")
        etree.SubElement(nic, "source", bridge=port_id)
        etree.SubElement(nic, "script", path=guest_config.SCRIPT)
    return str(etree.tostring(domain, encoding="unicode"))


@contextlib.contextmanager
def _unpausing_there(host: Any, instance: Any, uri: str) -> Iterator[None]:
    """Unpause the new domain as soon as the old one is gone.

    Otherwise the destination's nova-compute does, some seconds later.
    """
    libvirt = libvirt_host.libvirt
    try:
        remote = host.connect_to(uri)
    except libvirt.libvirtError as error:
        # libvirtd may have a key or a certificate that our user lacks.
        LOG.warning("Cannot open %s: %s", uri, error, instance=instance)
        yield
        return
    try:
        yield
        try:
            remote.lookupByUUIDString(instance.uuid).resume()
        except libvirt.libvirtError as error:
            LOG.warning("Cannot unpause: %s", error, instance=instance)
    finally:
        with contextlib.suppress(libvirt.libvirtError):
            remote.close()


def is_stuck(guest: Any) -> bool:
    """Return True if a failed migration has left the guest stopped.

    After a failure in the last pass, libvirt may call it running all the same.
    """
    # An error here must not keep nova from its rollback.
    with contextlib.suppress(libvirt_host.libvirt.libvirtError):
        used = _cpu_time(guest) if guest.is_active() else None
        return used is not None and all(
            _cpu_time(guest) == used
            for _ in Deadline.after(_SECONDS_TO_RUN).polling(_MAX_PAUSE)
        )
    return False


def _cpu_time(guest: Any) -> int:
    return int(guest._domain.info()[4])
