# SPDX-License-Identifier: Apache-2.0
"""What ``pool setup`` requires of this machine and of the pool."""

from __future__ import annotations

from collections.abc import Iterator
import contextlib
import os
import pathlib
import re
import shutil

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.neutron import credentials
from os_vif_xenbridge.pool import agent, records, ssh
from os_vif_xenbridge.pool.xapi import Xapi

VERSIONS = "ovs-vsctl --version || true; python3 --version 2>&1 || true"

_OLDEST = {"Open vSwitch)": (2, 17), "Python": (3, 6)}
_PROGRAMS = {
    "ssh": "OpenSSH's client",
    "ovs-ofctl": "Open vSwitch's tools",
    agent.PROGRAM: "neutron's OVS agent",
}
_CAPABILITIES = pathlib.Path("/proc/xen/capabilities")
_OWN_UUID = pathlib.Path("/sys/hypervisor/uuid")


def require_control_machine(settings: Settings) -> None:
    if os.geteuid() != 0:
        raise exceptions.UsageError("only root can set up a pool")
    if settings.compute_driver or "control_d" in _read(_CAPABILITIES):
        raise exceptions.UsageError(
            "this machine is a hypervisor itself: use another for the pool"
        )
    for program, package in _PROGRAMS.items():
        if shutil.which(program) is None:
            raise exceptions.UsageError(
                f"{program} is missing: install {package}"
            )
    if not os.path.exists(agent.NEUTRON_FILE):
        raise exceptions.UsageError(
            f"{agent.NEUTRON_FILE} is missing: the agents need its "
            "transport_url"
        )
    # The daemon will not have these.
    for name in [name for name in os.environ if name.startswith("OS_")]:
        del os.environ[name]
    if not credentials.may_exist():
        raise exceptions.UsageError(
            "put neutron's credentials in /etc/openstack/clouds.yaml: the "
            "daemon cannot use OS_* variables"
        )


def require_versions(address: str, printed: str) -> None:
    for name, oldest in _OLDEST.items():
        found = re.search(rf"{re.escape(name)} (\d+)\.(\d+)", printed)
        if not found or tuple(map(int, found.groups())) < oldest:
            raise exceptions.ConflictError(
                f"member {address} needs {name.rstrip(')')} {oldest[0]}."
                f"{oldest[1]} or later, as XCP-ng 8.3 has"
            )


@contextlib.contextmanager
def explaining_forwarding(link: ssh.Link) -> Iterator[None]:
    """Ssh connects even if the server will forward nothing."""
    try:
        yield
    except exceptions.UnavailableError as error:
        if "open failed" not in link.log:
            raise
        raise exceptions.ConflictError(
            f"member {link.address} does not forward XAPI's socket over SSH. "
            "OpenSSH 7.4 never does for root: run 'yum update' there. "
            "Otherwise see that XAPI runs, and that sshd_config allows "
            "AllowStreamLocalForwarding and AllowTcpForwarding"
        ) from error


def physical_network(pool: records.Records, word: str) -> str:
    """Return the UUID of the XAPI network that has this name or bridge."""
    found = {
        ref: each
        for ref, each in pool.table("network").items()
        if word.lower()
        in (each["uuid"], each["name_label"].lower(), each["bridge"])
    }
    if len(found) != 1:
        raise exceptions.UsageError(
            f"{len(found)} XAPI networks have the name, bridge or UUID "
            f"{word!r}: see 'xe network-list'"
        )
    ((ref, network),) = found.items()
    for host in pool.table("host").values():
        if not any(
            pif["network"] == ref
            and pif["VLAN"] == "-1"
            and not pif["tunnel_access_PIF_of"]
            for pif in pool.pifs_of(host["uuid"]).values()
        ):
            raise exceptions.UsageError(
                f"XAPI network {word!r} has no NIC or bond on member "
                f"{host['name_label']!r}: name the network that carries the "
                "VLANs, and not one of those"
            )
    return str(network["uuid"])


def about_this_vm(xapi: Xapi) -> str:
    """Warn if this machine is a VM of the pool that would not come back."""
    uuid = _read(_OWN_UUID)
    if xapi.records.vm(uuid) is None:
        return ""
    vm = xapi.call("VM.get_record", xapi.call("VM.get_by_uuid", uuid))
    if any(records.is_waiting(v.key) for v in xapi.records.vifs_of(uuid)):
        return "it has a NIC that only it can open: use an ordinary network"
    if (
        vm["ha_restart_priority"]
        or vm["other_config"].get("auto_poweron") == "true"
    ):
        return ""
    return (
        "it is a VM of the pool, and no NIC opens while it is down: turn on "
        "its auto power on, or give it HA's first start order"
    )


def _read(path: pathlib.Path) -> str:
    """Only a machine that runs on Xen has these files."""
    return path.read_text().strip() if path.exists() else ""
