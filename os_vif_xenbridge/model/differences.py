# SPDX-License-Identifier: Apache-2.0
"""The ways in which a host can differ from what it should be. No I/O."""

from __future__ import annotations

from collections.abc import Iterable
import dataclasses
import enum

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.model.wiring import Wiring


class Code(str, enum.Enum):
    """The kind of a difference. Code uses this, and never the message.

    The values are public: docs/troubleshooting.md lists them.
    """

    # What something should be.
    MISSING = "missing"
    LEFTOVER = "leftover"
    MISPLACED = "misplaced"
    WRONG_TYPE = "wrong-type"
    DOWN = "down"
    DETACHED = "detached"
    NAME_TAKEN = "name-taken"
    NO_INTEGRATION_BRIDGE = "no-integration-bridge"
    DEAD_VLAN = "dead-vlan"
    LOCAL_PORT_UP = "local-port-up"
    EXPOSED = "exposed"
    UNBRIDGED = "unbridged"
    DEVICE_DOWN = "device-down"
    BLOCKED = "blocked"
    VSWITCHD_DOWN = "vswitchd-down"
    STALE_ROW = "stale-row"
    WRONG_KIND = "wrong-kind"
    PORT_DELETED = "port-deleted"
    NOT_BOUND_HERE = "not-bound-here"
    AGENT_DOWN = "agent-down"
    NEUTRON_UNKNOWN = "neutron-unknown"
    GATE_SHUT = "gate-shut"
    NOT_WIRED = "not-wired"
    PATCH_UNDER_OVN = "patch-under-ovn"
    NIC_CLOSED = "nic-closed"
    UNFILTERED = "unfiltered"
    MEMBER_UNKNOWN = "member-unknown"

    # What something should have.
    SETTING = "setting"
    MTU = "mtu"
    NO_OFPORT = "no-ofport"
    DATAPATH = "datapath"
    SECOND_CARRIER = "second-carrier"
    LATER_FORMAT = "later-format"
    DAMAGED_MARK = "damaged-mark"
    NEEDS_DOM0 = "needs-dom0"
    AMBIGUOUS_DEVICE = "ambiguous-device"
    AMBIGUOUS_VM = "ambiguous-vm"
    OTHER_INSTANCE = "other-instance"
    LIMIT_ON_PATCH = "limit-on-patch"
    NO_DEVICES = "no-devices"
    FAILS_OPEN = "fails-open"
    NO_CARRIER = "no-carrier"
    WRONG_MAC = "wrong-mac"
    SECOND_VM = "second-vm"
    NO_FLOWS = "no-flows"
    MIRROR_ON_PATCH = "mirror-on-patch"
    NO_HOST_RULES = "no-host-rules"
    FIREWALL_OFF = "firewall-off"
    OUTDATED = "outdated"


_CODES_WITH_HAVE = frozenset(list(Code)[list(Code).index(Code.SETTING) :])


@dataclasses.dataclass(frozen=True)
class Difference:
    code: Code
    subject: str
    wanted: str
    found: str
    remedy: str = ""
    """What a person must do, if a plug cannot."""
    harmless: bool = False
    """A plug fixes it, but it does not affect traffic."""
    is_minor: bool = False
    """It needs a warning, but does not affect traffic yet."""

    @property
    def is_repairable(self) -> bool:
        return not self.remedy

    def __str__(self) -> str:
        verb, does = (
            ("have", "has") if self.code in _CODES_WITH_HAVE else ("be", "is")
        )
        sentence = (
            f"{self.subject} should {verb} {self.wanted}, but {does} "
            f"{self.found}"
        )
        return f"{sentence}; {self.remedy}" if self.remedy else sentence

    def as_error(self) -> exceptions.ConflictError:
        error = exceptions.ConflictError(str(self))
        error.difference = self
        return error


def other_instance(
    wiring: Wiring, holder: str, devices: Iterable[str]
) -> Difference:
    """Return the difference for a port that another instance uses."""
    return Difference(
        Code.OTHER_INSTANCE,
        f"port {wiring.port_id}",
        f"devices of instance {wiring.instance_id} only",
        f"{', '.join(devices)} of instance {holder}",
        "give the new guest a port of its own, and that port's MAC address",
    )


def unbridged(device: str, bridge: str, remedy: str = "") -> Difference:
    return Difference(
        Code.UNBRIDGED,
        f"device {device}",
        f"on {bridge}",
        "on no bridge",
        remedy,
    )


def unfiltered(device: object, vm: object, bridge: str) -> Difference:
    """Return the difference for a VM that should be filtered, and is not."""
    return Difference(
        Code.UNFILTERED,
        f"NIC {device} of {vm}",
        "on one of neutron's networks",
        f"on {bridge}, where no security group applies",
        "a restore does that if the VM's network is gone: give the NIC its "
        "network or its port again",
    )


def require_repairable(differences: Iterable[Difference]) -> None:
    """Raise if a plug cannot fix one of the differences."""
    for difference in differences:
        if not difference.is_repairable:
            raise difference.as_error()
