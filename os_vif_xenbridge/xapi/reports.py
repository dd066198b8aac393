# SPDX-License-Identifier: Apache-2.0
"""What XAPI has to tell the operator's command. No I/O."""

from __future__ import annotations

from collections.abc import Iterator
import dataclasses

from os_vif_xenbridge import wiring
from os_vif_xenbridge.xapi import instances
from os_vif_xenbridge.xapi.survey import Survey


@dataclasses.dataclass(frozen=True)
class Member:
    """A host of the pool."""

    uuid: str
    name: str


@dataclasses.dataclass(frozen=True)
class Guest:
    """The VM that a port's instance is at present."""

    uuid: str
    name: str
    power_state: str
    is_elsewhere: bool
    """It is running or paused on another member."""
    has_vif: bool
    """It has a VIF on the port's network."""


@dataclasses.dataclass(frozen=True)
class PortVIF:
    """A VIF on this host that says which neutron port it is for."""

    port_id: str
    instance_id: str
    """The VM's ``nova_uuid``, or else its own UUID."""
    vm_name: str
    mac: str
    bridge: str
    mtu: int
    device: str


def guest(survey: Survey, nic: wiring.Wiring) -> Guest | None:
    own, rescue = instances.own_and_rescue(survey, nic)
    # In the middle of a resize the instance has only its former VM.
    vms = instances.in_need_of_the_port(own, rescue)
    vms = vms or instances.candidates(survey, nic)
    on_network = survey.vifs_of(survey.networks.get(nic.interim_bridge))
    return next(
        (
            Guest(
                uuid=vm.uuid,
                name=vm.name,
                power_state=vm.power_state,
                is_elsewhere=survey.is_elsewhere(vm),
                has_vif=any(vif.vm == vm.ref for vif in on_network),
            )
            for vm in vms
        ),
        None,
    )


def port_vifs(survey: Survey) -> Iterator[PortVIF]:
    for network in survey.networks.values():
        for vif in survey.vifs_of(network):
            vm = survey.vms.get(vif.vm)
            is_here = vm is not None and vm.host == survey.host
            if vm and is_here and vif.port_id and not vif.is_copy:
                yield PortVIF(
                    port_id=vif.port_id,
                    instance_id=vm.instance_id,
                    vm_name=vm.name,
                    mac=vif.mac,
                    bridge=network.bridge,
                    mtu=network.mtu,
                    device=f"vif{vm.domid}.{vif.device}",
                )
