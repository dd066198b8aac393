# SPDX-License-Identifier: Apache-2.0
"""Find out whether neutron's OVS agent filters with iptables.

If it does, a plain OVS port has no security groups.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
import configparser
import contextlib
import os
import pathlib
import re

from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.linux import firewall
from os_vif_xenbridge.model.snapshot import AgentFirewall

HYBRID_CHAIN = "neutron-openvswi-sg-chain"
LINUXBRIDGE_CHAIN = "neutron-linuxbri-sg-chain"

# The program, or the script that a Python runs. Its title may be all one word.
_PROGRAM = re.compile(
    r"(\S*python\S* (-\S+ )*)?(\S*/)?"
    r"(?P<name>neutron-openvswitch-agent|ovn-controller)\b"
)
_CONFIG_ARGUMENT = re.compile(r"--config-(?:file|dir)[= ]([^\s)]+)")
_DEFAULT_FILES = (
    "/etc/neutron/neutron.conf",
    "/etc/neutron/plugins/ml2/ml2_conf.ini",
    "/etc/neutron/plugins/ml2/openvswitch_agent.ini",
    "/etc/neutron/conf.d/neutron-openvswitch-agent",
)
_HYBRID_DRIVERS = ("iptables_hybrid", "OVSHybridIptablesFirewallDriver")


def firewall_on_host(deadline: Deadline) -> AgentFirewall | None:
    """Return the best evidence, or None if the host has none.

    A running agent is best: chains remain after a change of driver, and files
    remain after the agent is removed. At boot, guests start before the agent.
    """
    if running := list(_from_processes()):
        return max(running)
    if firewall.can_read() and firewall.has_chain(HYBRID_CHAIN, deadline):
        return AgentFirewall(True, f"iptables has the chain {HYBRID_CHAIN}")
    return _from_files(pathlib.Path("/"), _DEFAULT_FILES)


def _from_processes() -> Iterator[AgentFirewall]:
    here = os.readlink("/proc/thread-self/ns/net")
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        process = f"/proc/{pid}"
        # It may end at any moment, or be another user's.
        with contextlib.suppress(OSError):
            with open(f"{process}/cmdline", "rb", buffering=0) as words:
                command = os.fsdecode(words.read().replace(b"\0", b" "))
            program = _PROGRAM.match(command)
            if not program or os.readlink(f"{process}/ns/net") != here:
                continue
            if program["name"] == "ovn-controller":
                yield AgentFirewall(False, "ovn-controller is running")
                continue
            # Through its root, since it may run in a container.
            paths = _CONFIG_ARGUMENT.findall(command) or _DEFAULT_FILES
            if found := _from_files(pathlib.Path(process, "root"), paths):
                yield found


def _from_files(
    root: pathlib.Path, paths: Sequence[str]
) -> AgentFirewall | None:
    found, is_enabled = None, True
    for file in _files(root, paths):
        options = _securitygroup(file)
        if driver := options.get("firewall_driver"):
            name = pathlib.Path("/", file.relative_to(root))
            found = AgentFirewall(
                driver.endswith(_HYBRID_DRIVERS),
                f"{name} has firewall_driver = {driver}",
            )
        if value := options.get("enable_security_group"):
            is_enabled = value.lower() not in ("false", "no", "off", "0")
    return found if is_enabled else None


def _files(root: pathlib.Path, paths: Sequence[str]) -> Iterator[pathlib.Path]:
    """Yield the files in oslo.config's order, where a later one wins."""
    for path in (root / each.lstrip("/") for each in paths):
        with contextlib.suppress(PermissionError):
            files = sorted(path.glob("*.conf")) if path.is_dir() else [path]
            yield from (file for file in files if file.is_file())


def _securitygroup(file: pathlib.Path) -> dict[str, str]:
    parser = configparser.ConfigParser(
        strict=False, interpolation=None, default_section=""
    )
    with contextlib.suppress(OSError, configparser.Error):
        parser.read_string(file.read_text(errors="replace"))
    return {
        name: value.strip("\"'")
        for section in parser.sections()
        if section.lower() == "securitygroup"
        for name, value in parser.items(section)
    }
