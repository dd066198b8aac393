# SPDX-License-Identifier: Apache-2.0
"""A guest that fills the host, and an image from an old Xen cloud."""

from tests.cloud import tenants
from tests.cloud.checks import assert_networked
from tests.cloud.controller import ask, get, openstack


def test_a_guest_can_have_all_the_memory_that_placement_offers(
    dom0, networks, catalogue, empty_host
):
    (provider,) = ask("resource", "provider", "list", f"--name={dom0.name}")
    path = f"/resource_providers/{provider['uuid']}"
    memory = get("placement", f"{path}/inventories/MEMORY_MB")
    used = get("placement", f"{path}/usages")["usages"]["MEMORY_MB"]
    offered = memory["total"] - memory["reserved"] - used
    free = int(dom0.run("xl", "info", "free_memory"))
    print(f"Placement offers {offered} MB, and Xen has {free} free")
    assert 0.9 * free < offered < free
    openstack("flavor", "create", "all", f"--ram={offered}", "--disk=1")
    port = tenants.Port(networks.red, "open")
    server = tenants.Server(
        *("all", [port], "--image=pv", "--flavor=all"),
        f"--availability-zone=nova:{dom0.name}",
    )
    server.require("ACTIVE")
    server.delete()


def test_an_old_xen_image_boots(boot, files):
    tenants.image(
        *("old", files / "image/pv.img", "hypervisor_type=xen", "vm_mode=hvm"),
        *("hw_disk_bus=xen", "hw_cdrom_bus=xen", "hw_vif_model=netfront"),
    )
    assert_networked(boot("old"))
