# SPDX-License-Identifier: Apache-2.0
"""Find out how neutron's agent on this host enforces security groups."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
import configparser
import contextlib
import enum
import os
import pathlib
import re

from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.linux import firewall
from os_vif_xenbridge.model.proof import AgentFirewall, Driver, KernelEvidence

# The program, or the script that a Python runs. Its title may be all one word.
_PROGRAM = re.compile(
    r"(\S*python\S* (-\S+ )*)?(\S*/)?"
    r"(?P<name>neutron-(openvswitch|linuxbridge)-agent|ovn-controller)\b"
)
_CONFIG_ARGUMENT = re.compile(r"--config-(?:file|dir)[= ]([^\s)]+)")
_RULE = re.compile(r"--physdev-in (\S+) .*-j (\S+)")
_IPTABLES_DRIVERS = ("iptables", "iptables_hybrid", "IptablesFirewallDriver")
_NOOP_DRIVERS = ("noop", "NoopFirewallDriver")


class Agent(str, enum.Enum):
    OVS = "openvswitch"
    LINUX_BRIDGE = "linuxbridge"

    @property
    def program(self) -> str:
        return f"neutron-{self.value}-agent"

    @property
    def default_files(self) -> list[str]:
        return [
            "/etc/neutron/neutron.conf",
            "/etc/neutron/plugins/ml2/ml2_conf.ini",
            f"/etc/neutron/plugins/ml2/{self.value}_agent.ini",
            f"/etc/neutron/conf.d/{self.program}",
        ]

    def chain(self, name: str) -> str:
        return f"{self.program[:16]}-{name}"


def firewall_on_host(agent: Agent, deadline: Deadline) -> AgentFirewall | None:
    """Return the best evidence, or None if the host has none.

    A running agent is best: chains remain after a change of driver, and files
    remain after the agent is removed. At boot, guests start before the agent.
    """
    if running := list(_from_processes(agent)):
        return max(running)
    chain = agent.chain("sg-chain")
    if firewall.can_read() and firewall.rules_in(chain, deadline):
        return AgentFirewall(
            Driver.IPTABLES, f"iptables has the chain {chain}"
        )
    return _from_files(pathlib.Path("/"), agent.default_files)


def evidence(agent: Agent, deadline: Deadline) -> KernelEvidence:
    """Return the agent's firewall, with its iptables rules if it has any."""
    found = firewall_on_host(agent, deadline)
    if not (found and found.needs_hybrid and firewall.can_read()):
        return KernelEvidence(found)
    rules = firewall.rules_in(agent.chain("FORWARD"), deadline) or ""
    return KernelEvidence(
        found, {device: to != "ACCEPT" for device, to in _RULE.findall(rules)}
    )


def _from_processes(agent: Agent) -> Iterator[AgentFirewall]:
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
            if program["name"] == agent.program:
                yield from _of_process(agent, process, command)
            elif (program["name"], agent) == ("ovn-controller", Agent.OVS):
                yield AgentFirewall(Driver.FLOWS, "ovn-controller is running")


def _of_process(
    agent: Agent, process: str, command: str
) -> Iterator[AgentFirewall]:
    # Through its root, since it may run in a container.
    root = pathlib.Path(process, "root")
    named = _CONFIG_ARGUMENT.findall(command)
    if found := _from_files(root, named or agent.default_files):
        yield found
    elif named and all(os.access(f"{root}{path}", os.R_OK) for path in named):
        yield AgentFirewall(
            Driver.NOOP, "neutron's agent has no firewall_driver"
        )


def _from_files(
    root: pathlib.Path, paths: Sequence[str]
) -> AgentFirewall | None:
    by_driver = by_switch = None
    for file in _files(root, paths):
        options = _securitygroup(file)
        name = pathlib.Path("/", file.relative_to(root))
        if driver := options.get("firewall_driver"):
            source = f"{name} has firewall_driver = {driver}"
            by_driver = AgentFirewall(_driver(driver), source)
        if value := options.get("enable_security_group"):
            source = f"{name} has enable_security_group = {value}"
            is_off = value.lower() in ("false", "no", "off", "0")
            by_switch = AgentFirewall(Driver.NOOP, source) if is_off else None
    return by_switch or by_driver


def _driver(name: str) -> Driver:
    if name.endswith(_NOOP_DRIVERS):
        return Driver.NOOP
    return (
        Driver.IPTABLES if name.endswith(_IPTABLES_DRIVERS) else Driver.FLOWS
    )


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
