# SPDX-License-Identifier: Apache-2.0
"""The command does what was meant, or says why not."""

import subprocess
import sys

import pytest

from os_vif_xenbridge.testing import guests, loading, ports


def plug_arguments(port):
    ids = "--port", port.id, "--instance", port.instance.uuid
    return "plug", *ids, "--mac", port.mac


def test_an_instance_is_unplugged_only_as_one(xenbridge, boot, router):
    (first, nic), (second, _) = boot(1), boot(2, vm=1)
    other, others_nic = boot(3)
    unplug = "unplug", "--force", "--instance"
    xenbridge.error(*unplug, other.id, status=2)

    done = xenbridge.results(*unplug, first.instance.uuid.upper())
    assert done == dict.fromkeys((first.id, second.id), "unplugged")
    assert xenbridge.results(*unplug, first.instance.uuid) == {}
    assert nic.ping(router.address) == 0
    assert others_nic.ping(router.address) == 3


def test_a_name_that_is_also_the_start_of_a_port_id(xenbridge, boot, router):
    other, others_nic = boot(1, port_id="db000000-0000-4000-8000-" + "0" * 12)
    named = ports.port(2)
    xenbridge(*plug_arguments(named), "--name", "db")

    for verb in ("unplug --force", "repair", "show", "why", "adopt --undo"):
        refusal = xenbridge.error(*verb.split(), "db", status=2)
        assert named.id in refusal and other.id in refusal

    assert xenbridge.results("unplug", named.bridge) == {named.id: "unplugged"}
    assert others_nic.ping(router.address) == 3


@pytest.mark.parametrize(
    "flags",
    [
        "--name web",
        "--bridge br-two",
        "--linux-bridge brq-two",
        "--bridge br-two --linux-bridge qbr1",
    ],
)
def test_what_a_second_plug_leaves_out_is_kept(
    xenbridge, ovs, unchanged, flags
):
    ovs.add_bridge("br-two")
    plug = plug_arguments(ports.port())
    xenbridge(*plug, "--mtu", 9000, *flags.split())
    with unchanged():
        assert "mtu=9000" in xenbridge(*plug, "--print", "xl").stdout
    before = xenbridge.json("show", ports.port().id)
    xenbridge(*plug, "--mtu", 1450)
    assert xenbridge.json("show", ports.port().id) == before | {"mtu": 1450}


def test_jumbo_frames_pass_after_a_second_plug(xenbridge, ovs):
    port = ports.port()
    xenbridge(*plug_arguments(port), "--mtu", 9000)
    nic = guests.start(ovs, port, 1, "10.0.3.10", mtu=9000)
    peer = guests.neighbour(ovs, 3, "10.0.3.1", mtu=9000)
    xenbridge(*plug_arguments(port))
    ovs.bind(port.id, 3)
    assert nic.ping(peer.address, size=8972) == 3


@pytest.mark.parametrize("kind", ["ovs", "hybrid", "linuxbridge"])
def test_only_force_unplugs_a_running_guest(xenbridge, boot, unchanged, kind):
    port, _ = boot(1, kind)
    instance = port.instance.uuid
    with unchanged():
        for words in (
            [port.id],
            [instance],
            ["--instance", instance],
            ["--all"],
        ):
            (row,) = xenbridge.json("unplug", *words, status=1)
            assert row["result"] == "skipped"
            assert "vif1.0" in row["detail"] and "--force" in row["detail"]
    done = xenbridge.results("unplug", "--force", "1")
    assert (done, xenbridge.json("list")) == ({port.id: "unplugged"}, [])


def test_a_crashed_guests_rows_need_no_force(xenbridge, ovs, boot):
    port, nic = boot(1)
    nic.destroy()
    assert xenbridge.results("unplug", "--all") == {port.id: "unplugged"}
    assert ovs.bridges() == ["br-int"]


@pytest.mark.parametrize(
    ("text", "nearest"),
    [
        ("link_typ = veth", "link_type"),
        ("OVSDB_Connection = x", "ovsdb_connection"),
        ("link-type = veth", "link_type"),
        ("[os_vif_xenbrige]", "[os_vif_xenbridge]"),
    ],
)
def test_a_misspelt_option_is_named(xenbridge, ovs, text, nearest):
    others = "[os_vif_ovs]\nx = 1\n[os_vif_linux_bridge]\n"
    others += "[os_vif_xenbridge_privileged]\n"
    xenbridge.configure(f"{text}\n{others}", ovsdb_connection=ovs.connection)
    parts = {row["part"]: row for row in xenbridge.json("status")}
    assert parts["options"]["state"] == "warning"
    assert parts["options"]["detail"].count("the nearest is") == 1
    assert parts["options"]["detail"].endswith(nearest)
    assert text.split()[0] in xenbridge("list").stderr


def test_the_plugin_logs_a_misspelt_option(ovs, tmp_path):
    path = loading.write_config(
        tmp_path / "nova.conf",
        ovsdb_connection=ovs.connection,
        link_typ="veth",
    )
    program = (
        "import sys, os_vif; from oslo_config import cfg; "
        "from os_vif_xenbridge.testing import ports; "
        "cfg.CONF(sys.argv[1:]); os_vif.initialize(); ports.port().plug()"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, f"--config-file={path}"],
        capture_output=True,
        text=True,
    )
    assert "no option 'link_typ'; the nearest is link_type" in done.stderr
