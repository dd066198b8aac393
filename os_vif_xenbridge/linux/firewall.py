# SPDX-License-Identifier: Apache-2.0
"""The iptables rules that our Linux bridges need.

Security groups need br_netfilter, which sends the frames of every Linux
bridge through iptables. Neutron's rules cover only ``tap<id>``, so these
cover the rest. They match bridges by their device group, because an
operator's own bridge may have a name such as ``xbr0``.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
import os
import shutil
import subprocess
from typing import NamedTuple

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.linux import plan, sysfs
from os_vif_xenbridge.model.differences import Code, Difference

CHAIN = "xenbridge"
MISSING = Difference(
    Code.NO_HOST_RULES,
    "iptables",
    f"the chains called {CHAIN}, which keep the guests away from the host",
    "none that cover this port",
)

_MARK = "-m comment --comment xenbridge/1"
_ATTEMPTS = 5
_MIN_SECONDS = 0.25


class _Chain(NamedTuple):
    table: str
    parent: str
    rules: list[str]

    @property
    def jump(self) -> str:
        return f"{self.parent} {_MARK} -j {CHAIN}"


def _chains(program: str) -> list[_Chain]:
    interim, hybrid, shared = (
        f"-m devgroup --src-group {group:#x}"
        for group in (plan.INTERIM_GROUP, plan.HYBRID_GROUP, plan.SHARED_GROUP)
    )
    to_host = [f"{interim} -j DROP", f"{hybrid} -j DROP"]
    if program == "iptables":
        # Neutron may give the host an address on a network's bridge. Until
        # then, rp_filter drops every source but this one.
        to_host.append(f"-s 0.0.0.0/32 {shared} -j DROP")
    # The group is applied on the next bridge. A physdev match would load
    # br_netfilter, and so change what all of the host's bridges forward.
    across = f"{interim} --dst-group {plan.INTERIM_GROUP:#x} -j ACCEPT"
    return [
        # Otherwise a guest could fill the conntrack table before its group
        # applies.
        _Chain("raw", "PREROUTING", [f"{interim} -j CT --notrack"]),
        # Not in filter, where other programs put an ACCEPT first.
        _Chain("mangle", "INPUT", to_host),
        _Chain("filter", "FORWARD", [across]),
    ]


def can_read() -> bool:
    return os.geteuid() == 0


def is_complete(deadline: Deadline) -> bool:
    return all(_has_all(program, deadline) for program in _programs())


def is_absent(deadline: Deadline) -> bool:
    return not any(
        rules_in(CHAIN, deadline, program, chain.table)
        for program in _programs()
        for chain in _chains(program)
    )


def is_needed() -> bool:
    """Return True if the host has a Linux interim bridge or our qbr."""
    groups = (str(plan.INTERIM_GROUP), str(plan.HYBRID_GROUP))
    return any(
        sysfs.attribute(name, "netdev_group") in groups
        for name in sysfs.names()
        if name.startswith(("xbr", "qbr"))
    )


def rules_in(
    chain: str,
    deadline: Deadline,
    program: str = "iptables",
    table: str = "filter",
) -> str | None:
    """Return a chain's rules, or None if there is no such chain."""
    listing = _run([program, "-w", "-t", table, "-S", chain], deadline)
    return None if listing.returncode else listing.stdout


def install(deadline: Deadline) -> None:
    for program in _programs():
        _change("add", program, _additions, deadline)


def remove_unless_needed(deadline: Deadline) -> None:
    """Remove the chains, but give way to a plug in another process."""
    if is_needed():
        return
    try:
        for program in _programs():
            _change("remove", program, _deletions, deadline)
    finally:
        # That plug may have seen the chains just before they went.
        if is_needed():
            install(deadline)


def _change(
    verb: str,
    program: str,
    planner: Callable[[str, Deadline], Iterator[str]],
    deadline: Deadline,
) -> None:
    """Plan until nothing is left. Another process may change the rules too."""
    causes: list[str] = []
    while lines := list(planner(program, deadline)):
        if len(causes) == _ATTEMPTS:
            raise _failure(verb, program, causes[-1])
        causes.append(_restore(program, lines, deadline).stderr)


def _has_all(program: str, deadline: Deadline) -> bool:
    """Check each rule in one call, without listing neutron's thousands."""
    lines = []
    for chain in _chains(program):
        checks = [f"-C {CHAIN} {_MARK} {rule}" for rule in chain.rules]
        lines += _section(chain, *checks, f"-C {chain.jump}")
    # Not with --test, under which iptables-nft passes every check.
    return _restore(program, lines, deadline).returncode == 0


def _additions(program: str, deadline: Deadline) -> Iterator[str]:
    if _has_all(program, deadline):
        return
    for chain in _chains(program):
        lines = [f":{CHAIN} - [0:0]"]
        lines += (f"-A {CHAIN} {_MARK} {rule}" for rule in chain.rules)
        if not _count_jumps(program, chain, deadline):
            lines.append(f"-I {chain.jump}")
        yield from _section(chain, *lines)


def _deletions(program: str, deadline: Deadline) -> Iterator[str]:
    if is_needed():
        return
    for chain in _chains(program):
        if rules_in(CHAIN, deadline, program, chain.table):
            jumps = [f"-D {chain.jump}"] * _count_jumps(
                program, chain, deadline
            )
            yield from _section(chain, *jumps, f"-F {CHAIN}", f"-X {CHAIN}")


def _count_jumps(program: str, chain: _Chain, deadline: Deadline) -> int:
    rules = rules_in(chain.parent, deadline, program, chain.table) or ""
    return rules.replace('"', "").splitlines().count(f"-A {chain.jump}")


def _section(chain: _Chain, *lines: str) -> list[str]:
    return [f"*{chain.table}", *lines, "COMMIT"]


def _programs() -> tuple[str, ...]:
    has_ipv6 = os.path.exists("/proc/sys/net/ipv6")
    return sysfs.IPTABLES if has_ipv6 else sysfs.IPTABLES[:1]


def _restore(
    program: str, lines: list[str], deadline: Deadline
) -> subprocess.CompletedProcess[str]:
    command = [f"{program}-restore", "--noflush", "--wait"]
    return _run(command, deadline, "".join(f"{line}\n" for line in lines))


def _run(
    command: list[str], deadline: Deadline, text: str = ""
) -> subprocess.CompletedProcess[str]:
    """Run a program. Exit status 127 means that it is not installed."""
    path = os.pathsep.join((*os.get_exec_path(), "/usr/sbin", "/sbin"))
    if not (program := shutil.which(command[0], path=path)):
        cause = f"{command[0]} is not installed"
        return subprocess.CompletedProcess(command, 127, "", cause)
    try:
        # Not a pipe. If the program ends before it has read one, eventlet's
        # os.write() tries again for ever.
        with open(os.memfd_create("rules"), "w+", encoding="utf-8") as rules:
            rules.write(text)
            rules.seek(0)
            return subprocess.run(
                [program, *command[1:]],
                stdin=rules,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=max(deadline.remaining(), _MIN_SECONDS),
            )
    except subprocess.TimeoutExpired:
        raise exceptions.TimedOutError(
            f"{command[0]} did not finish in time"
        ) from None


def _failure(
    verb: str, program: str, cause: str
) -> exceptions.UnavailableError:
    return exceptions.UnavailableError(
        f"cannot {verb} the {program} chains called {CHAIN}: "
        + (" ".join(cause.split()) or "something keeps changing them")
    )
