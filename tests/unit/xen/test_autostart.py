# SPDX-License-Identifier: Apache-2.0
from os_vif_xenbridge.xen import autostart

PORT = "0a1b2c3d-1111-4222-8333-444455556666"


def test_only_the_guest_that_has_left_is_taken_out(tmp_path):
    auto, aside = tmp_path / "auto", tmp_path / "auto.migrated"
    auto.mkdir()
    line = f'vif = ["bridge={PORT.upper()}:1450"]\n'
    (tmp_path / "web1.cfg").write_text(line)
    (auto / "web1").symlink_to("../web1.cfg")
    (auto / "old").write_text('vif = ["bridge=xbr0a1b2c3d-11"]\n')
    (auto / "clone").write_text(f' # {line}vif = ["bridge=other"]\n')
    (auto / "dangling").symlink_to("../nothing")

    autostart.disable([PORT], auto)

    assert {path.name for path in auto.iterdir()} == {"clone", "dangling"}
    assert (aside / "web1").read_text() == line


def test_an_earlier_file_is_not_replaced(tmp_path):
    auto = tmp_path / "auto"
    auto.mkdir()
    texts = {f"{PORT} first", f"{PORT} second"}
    for text in texts:
        (auto / "web1").write_text(text)
        autostart.disable([PORT], auto)
    assert {p.read_text() for p in tmp_path.glob("auto.migrated/*")} == texts
