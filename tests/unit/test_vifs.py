# SPDX-License-Identifier: Apache-2.0
"""From os-vif's objects to a wiring, or to an error that names the field."""

from os_vif.objects import vif
import pytest

import os_vif_xenbridge
from os_vif_xenbridge import exceptions, vifs
from os_vif_xenbridge.model import wiring
from os_vif_xenbridge.testing import loading, ports

SETTINGS = loading.settings()


def wiring_of(port):
    return vifs.wiring_for(port.vif, port.instance, SETTINGS)


@pytest.mark.parametrize(
    ("kind", "uplink"),
    [("ovs", "xbu"), ("hybrid", "qvo"), ("linuxbridge", "tap")],
)
def test_the_vif_decides_what_neutron_sees(kind, uplink):
    port = ports.port(kind=kind)
    nic = wiring_of(port)
    assert (nic.kind.value, nic.uplink) == (kind, uplink + port.id[:11])


def test_the_interim_bridge_follows_from_the_port_id_alone():
    """Nova bug 1658877: both hosts of a migration must agree on it."""
    name = os_vif_xenbridge.interim_bridge_name
    assert name("0A1B2C3D-4E5F-4000-8000-000000000000") == "xbr0a1b2c3d-4e"
    with pytest.raises(exceptions.InvalidVIFError, match="'eth0' is not a"):
        name("eth0")


def test_ids_in_upper_case_give_the_same_wiring():
    port = ports.port()
    lower = wiring_of(port)
    port.vif.id = port.vif.port_profile.interface_id = port.id.upper()
    port.instance.uuid = port.instance.uuid.upper()
    assert wiring_of(port) == lower


def test_a_vif_without_a_profile_is_known_by_its_port_id():
    port = ports.port()
    del port.vif.port_profile
    assert wiring_of(port).iface_id == port.id


def test_create_port_is_honoured():
    assert wiring_of(ports.port(create_port=True)).create is wiring.Create.PORT


@pytest.mark.parametrize(
    ("kind", "owner", "field", "label"),
    [
        ("ovs", "vif", "id", "vif.id"),
        ("ovs", "vif", "address", "vif.address"),
        ("ovs", "vif", "network", "vif.network.bridge"),
        ("ovs", "instance", "uuid", "instance_info.uuid"),
        ("hybrid", "vif", "bridge_name", "vif.bridge_name"),
        ("linuxbridge", "vif", "vif_name", "vif.vif_name"),
    ],
)
def test_a_missing_field(kind, owner, field, label):
    port = ports.port(kind=kind)
    delattr(getattr(port, owner), field)
    with pytest.raises(
        exceptions.InvalidVIFError, match=f"{label} is missing"
    ):
        wiring_of(port)


@pytest.mark.filterwarnings("ignore:.*invalid UUID")
@pytest.mark.parametrize(
    ("field", "value", "text"),
    [
        ("id", "port-1", "port id 'port-1' is not a UUID"),
        ("id", ports.port().id + "\n", "is not a UUID"),
        ("address", "ff:ff:ff:ff:ff:ff", "not a unicast MAC"),
        ("vif_name", "tap-of-sixteen-1", "vif_name 'tap-of-sixteen-1' is not"),
        ("vif_name", "../lo", "vif_name '../lo' is not a device name"),
        ("vif_name", "br-int", "name of another part"),
        ("vif_name", ports.port().bridge, "name of another part"),
    ],
)
def test_a_malformed_field(field, value, text):
    port = ports.port()
    setattr(port.vif, field, value)
    with pytest.raises(exceptions.InvalidVIFError, match=text):
        wiring_of(port)


@pytest.mark.parametrize("mtu", [-1, 67, 65536])
def test_an_impossible_mtu(mtu):
    with pytest.raises(exceptions.InvalidVIFError, match=f"MTU {mtu} is not"):
        wiring_of(ports.port(mtu=mtu))


def test_an_unsupported_vif_or_profile():
    port = ports.port()
    port.vif.port_profile = vif.VIFPortProfile8021Qbh()
    with pytest.raises(exceptions.InvalidVIFError, match="8021Qbh is not"):
        wiring_of(port)
    port.vif = vif.VIFVHostUser(id=port.id)
    with pytest.raises(exceptions.InvalidVIFError, match="VHostUser is not"):
        wiring_of(port)
