# SPDX-License-Identifier: Apache-2.0
"""Follow the fake pool, and give it its waiting networks."""

import types

import pytest

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.neutron.client import NeutronNetwork, NeutronPort
from os_vif_xenbridge.pool import checks, findings, networks, nics, records
from os_vif_xenbridge.pool import xapi as pool_xapi
from os_vif_xenbridge.pool.placements import Placements
from os_vif_xenbridge.testing import loading
from tests.support.xapi import fake

ID = "0a1b2c3d-0000-4000-8000-000000000000"
BRIDGE = "xbn0a1b2c3d-00"
NETWORK = NeutronNetwork(
    ID, "tenants", "p", 9000, "physnet", 7, ("xenbridge",)
)


@pytest.fixture
def pool():
    made = fake.FakeXapi()
    for name in "xcp1", "xcp2":
        made.add_nic(made.add_host(name), "eth0")
    return made


@pytest.fixture
def xapi(pool, monkeypatch):
    monkeypatch.setattr(pool_xapi.transport, "Transport", pool.dial)
    settings = loading.settings(xenapi_url="unix:/xcp2")
    link = types.SimpleNamespace(address="xcp2", xapi=lambda _: settings)
    made = pool_xapi.Xapi(link, settings)
    made.follow()
    return made


def offer(xapi, *offered):
    networks.follow(
        xapi, dict.fromkeys([BRIDGE] * len(offered), *offered), ["physnet"]
    )
    xapi.follow()
    return next(iter(xapi.records.waiting_networks()), None)


def test_an_offered_network_is_one_that_ha_accepts(pool, xapi):
    ref = offer(xapi, NETWORK)
    assert pool.is_shared(ref)
    assert offer(xapi, NETWORK._replace(name="new", mtu=1400, vlan=8)) == ref
    assert (pool.networks[ref]["name_label"], pool.networks[ref]["MTU"]) == (
        "new",
        "1400",
    )
    physical = checks.physical_network(xapi.records, "XENBR0")
    member = pool.hosts[pool.coordinator]["uuid"]
    assert xapi.records.links(member, [("physnet", physical)]) == [
        (0, "physnet", "xenbr0", (8,))
    ]


@pytest.mark.parametrize(
    "fields", [{"tags": ()}, {"vlan": None}, {"physnet": "other"}]
)
def test_other_networks_are_not_added(xapi, fields):
    assert offer(xapi, NETWORK._replace(**fields)) is None


def test_a_network_stays_while_a_snapshot_has_it(pool, xapi):
    ref, vm = offer(xapi, NETWORK), pool.add_vm("web")
    pool.add_vif(vm, ref)
    snapshot = pool.snapshot(vm, "before")
    pool.destroy_vm(vm)
    assert offer(xapi) == ref
    pool.destroy_vm(snapshot)
    xapi.follow()
    assert (offer(xapi), pool.tunnels) == (None, {})


@pytest.mark.parametrize(
    ("word", "cause"),
    [("tenants", "no NIC or bond on member"), ("eth9", "0 XAPI networks")],
)
def test_a_physical_network_needs_nics(xapi, word, cause):
    offer(xapi, NETWORK)
    with pytest.raises(exceptions.UsageError, match=cause):
        checks.physical_network(xapi.records, word)


def test_an_event_names_only_the_nics_that_it_changes(pool, xapi):
    ref, vms = offer(xapi, NETWORK), [pool.add_vm(f"vm{n}") for n in range(3)]
    for number, vm in enumerate(vms):
        pool.add_vif(vm, ref, mac=f"06:00:00:00:00:A{number}")
    assert len(xapi.follow()) == 3
    key = records.NicKey(BRIDGE, "06:00:00:00:00:a1")

    pool.vms[vms[0]]["name_description"] = "not ours to read"
    pool.snapshot(vms[2], "not a guest")
    pool.vms[vms[1]]["tags"] = ["sg=web", " Sg : SSH ", "msg=hello", "backup"]
    assert xapi.follow() == {key}
    assert xapi.records.vifs_with(key)[0].vm.groups == ("SSH", "web")

    pool.destroy_vm(vms[1])
    assert xapi.follow() == {key}
    assert xapi.records.vifs_with(key) == []


def test_a_lost_deletion_is_noticed(pool, xapi):
    def drop_events(method, carry_out):
        return carry_out() | {"events": []}

    vm = pool.add_vm("web")
    xapi.follow()
    pool.destroy_vm(vm)
    pool.intercept = drop_events
    with pytest.raises(exceptions.UnavailableError, match="lost some events"):
        xapi.follow()


def test_another_pool_is_refused(xapi):
    with pytest.raises(exceptions.ConflictError, match="not a member of"):
        xapi.require_pool(ID)


def test_only_a_vm_with_no_filtered_nic_is_a_finding(pool, xapi):
    waiting, (ordinary,) = (
        offer(xapi, NETWORK),
        pool.networks.having(bridge="xenbr0"),
    )
    for name, tags, refs in [
        ("restored", ["sg=web"], [ordinary]),
        ("with storage", ["sg=web"], [waiting, ordinary]),
        ("ordinary", [], [ordinary]),
    ]:
        vm = pool.add_vm(name, tags=tags)
        for device, ref in enumerate(refs):
            pool.add_vif(vm, ref, device)
    xapi.follow()
    assert [v.vm.name for v in findings.unfiltered_vifs(xapi.records)] == [
        "restored"
    ]


@pytest.mark.parametrize(
    ("printed", "cause"),
    [
        ("ovs-vsctl (Open vSwitch) 2.5.3\nPython 3.6.8", "Open vSwitch 2.17"),
        ("ovs-vsctl (Open vSwitch) 2.17.7\npython3: not found", "Python 3.6"),
    ],
)
def test_an_old_member_is_refused(printed, cause):
    with pytest.raises(exceptions.ConflictError, match=f"xcp1 needs {cause}"):
        checks.require_versions("xcp1", printed)


def test_a_vm_that_changes_while_neutron_answers_keeps_its_port(pool, xapi):
    api, network = pool.session().xenapi, offer(xapi, NETWORK)
    key = records.NicKey(BRIDGE, "06:00:00:00:00:01")
    vms = [pool.add_vm(name) for name in ("one", "two")]
    for vm in vms:
        pool.add_vif(vm, network, mac=key.mac)
    xapi.follow()
    # Of two VMs with no port, the one with the lower UUID would get it.
    copy, original = sorted(vms, key=api.VM.get_uuid)

    def port_on(*_):
        api.VM.set_name_label(original, "renamed")
        xapi.follow()
        return NeutronPort(
            id=ID,
            mac=key.mac,
            device_id=api.VM.get_uuid(original),
            device_owner="compute:xenbridge:pool:made",
        )

    neutron = types.SimpleNamespace(port_on=port_on)
    placements = Placements(print, print)
    worker = nics.Nics(
        types.SimpleNamespace(uuid="pool", members=()),
        types.SimpleNamespace(client=lambda: neutron),
        placements,
        lambda: xapi,
    )
    worker.networks = {BRIDGE: NETWORK}
    worker.work_on(key)
    assert worker.obstacles == {}
    closed = [vif.vm.uuid for vif in placements.closed()]
    assert closed == [api.VM.get_uuid(copy)]
