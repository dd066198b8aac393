# SPDX-License-Identifier: Apache-2.0
"""Guests' files as people write them, and their way to another host."""

import pytest

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.migration import files
from os_vif_xenbridge.xen import autostart, domains, moved, xenstore

PORT = "0a1b2c3d-0000-4000-8000-000000000001"
VIF = f"vif = ['bridge={PORT.upper()}:1450,script=vif-xenbridge']\n"
WEB = domains.Domain(7, "web", PORT, "r-----")


@pytest.fixture(autouse=True)
def xen(tmp_path, monkeypatch):
    top = tmp_path / "xen"
    (top / "auto").mkdir(parents=True)
    monkeypatch.setattr(autostart, "XEN", top)
    monkeypatch.setattr(autostart, "_OPTIONS", [tmp_path / "xendomains"])
    monkeypatch.setattr(files, "_SCRIPTS", top)
    monkeypatch.setattr(moved, "_NOTES", tmp_path / "moved")
    return top


@pytest.mark.parametrize(
    "text",
    [
        b'name = "web"\n',
        b"name='web' # was 'db'\r\n",
        b'# name = "db"\n\n\tname\t=\t"web"\n',
        b'memory = 256; name = "web";\n',
        b'name = "db"\nname = "web"\nvifname = "db"\n',
        b'# Caf\xe9\nname = "web"\n',
    ],
)
def test_a_file_is_found_by_its_guests_name(xen, text):
    other = VIF.replace("0A1B", "FFFF")
    (xen / "auto/01-first").write_bytes(text + f"{VIF}#{other}".encode())
    assert autostart.is_set("web")
    assert not autostart.is_set("db")
    assert autostart.ports_of("web") == [PORT]


def test_what_is_no_guests_file_is_passed_over(xen):
    (xen / "auto/dead").symlink_to("nowhere")
    (xen / "auto/endless").symlink_to("/dev/zero")
    (xen / "auto/directory").mkdir()
    (xen / "auto/.web.swp").write_text('name = "web"')
    assert not autostart.is_set("web")


@pytest.mark.parametrize("line", ["XENDOMAINS_AUTO=", '  XENDOMAINS_AUTO=""'])
def test_xendomains_options_count(xen, line):
    (xen / "auto/web").write_text('name = "web"')
    options = xen.with_name("xendomains")
    options.write_text(f"{line}\n")
    assert not autostart.is_set("web")
    options.write_text(f"{line}\nXENDOMAINS_AUTO='{xen}' # Ours.\n")
    assert autostart.directory() == xen


def test_of_two_files_neither_is_the_guests(xen):
    for name in "web.cfg", "web-old.cfg":
        (xen / name).write_text('name = "web"')
    assert files.of_guest(WEB) is None


def test_a_targets_own_file_is_kept_and_gets_the_autostart(xen):
    (xen / "mine.cfg").write_text('name = "web"\ncpus = 3')
    delivery, before = files.Delivery(), sorted(xen.rglob("*"))
    file = files.XlFile("/srv/web.cfg", 'name = "web"', 0o644, True)
    delivery.make("web", file, [PORT])
    assert autostart.entry_of("web").read_text().endswith("cpus = 3")
    assert "mine.cfg differs" in delivery.remark
    assert moved.is_noted(PORT)
    delivery.undo()
    assert sorted(xen.rglob("*")) == before


@pytest.mark.parametrize("scripts", [[], ["vif-openvswitch"]])
def test_a_guest_that_no_hook_guards_stays(xen, monkeypatch, scripts):
    monkeypatch.setattr(xenstore, "nic_keys", lambda *_: scripts)
    files.require_guarded(WEB, Deadline.after(1))
    (xen / "auto/web").write_text('name = "web"')
    with pytest.raises(exceptions.ConflictError, match="remove that entry"):
        files.require_guarded(WEB, Deadline.after(1))
