# SPDX-License-Identifier: Apache-2.0
"""``xenbridge install --root``, and what status makes of the result."""

import pytest

from os_vif_xenbridge.install import script_status, scripts
from tests.support import command

PROFILE = """
  /usr/bin/* PUx,
  /etc/xen/scripts/** rmix,
"""


@pytest.fixture
def run(tmp_path):
    def run(*flags, status=0):
        rows = command.Command(None).json(
            "install", "--root", tmp_path, *flags, status=status
        )
        return {row["result"] for row in rows}

    return run


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def files(root):
    return {p: p.read_bytes() for p in root.rglob("*") if p.is_file()}


def test_install_twice_and_remove_twice(run, tmp_path):
    assert run("--dry-run") == {"would-install"}
    assert list(tmp_path.iterdir()) == []
    assert run() == {"installed"}
    written = files(tmp_path)
    ordering = tmp_path / "etc/systemd/system/xendomains.service.d"
    assert b"After=openvswitch-switch" in written[ordering / "xenbridge.conf"]
    assert str(tmp_path).encode() not in b"".join(written.values())
    assert run() == {"unchanged"}
    assert run("--remove", "--dry-run") == {"would-remove"}
    assert files(tmp_path) == written
    assert run("--remove") == {"removed"}
    assert not files(tmp_path)
    assert not ordering.exists()
    assert run("--remove") == {"absent"}


@pytest.mark.parametrize("flags", [(), ("--remove",)])
@pytest.mark.parametrize("kind", ["file", "link", "dead link"])
def test_a_foreign_file_is_left(run, tmp_path, flags, kind):
    script, target = tmp_path / scripts.SCRIPT, tmp_path / "target"
    write(script, "mine")
    if kind != "file":
        script.unlink()
        script.symlink_to(target)
    if kind == "link":
        write(target, scripts.SIGNATURE)
    before = script.lstat(), files(tmp_path)
    assert "skipped" in run(*flags, status=1)
    assert script.lstat().st_ino == before[0].st_ino
    assert before[1].items() <= files(tmp_path).items()


def test_a_root_that_cannot_be_written_fails_by_name(run, tmp_path):
    write(tmp_path / "etc")
    assert run(status=1) == {"failed"}


def test_status_from_nothing_to_an_upgrade(run, tmp_path):
    script = tmp_path / scripts.SCRIPT
    assert script_status.status(tmp_path)[0] == "unused"
    run()
    assert "lacks Xen's vif-common.sh" in script_status.status(tmp_path)[1]
    write(script.with_name("vif-common.sh"))
    assert script_status.status(tmp_path)[0] == "ok"
    write(script, script.read_text() + "# An older one.\n")
    assert script_status.status(tmp_path)[0] == "warning"
    script.chmod(0o644)
    assert "not executable" in script_status.status(tmp_path)[1]
    assert run() == {"installed", "unchanged"}
    assert script_status.status(tmp_path)[0] == "ok"


@pytest.mark.parametrize("rule", PROFILE.strip().split("\n  "))
def test_status_names_the_rule_that_apparmor_lacks(run, tmp_path, rule):
    run()
    write((tmp_path / scripts.SCRIPT).with_name("vif-common.sh"))
    profiles = tmp_path / "etc/apparmor.d"
    write(profiles / "usr.sbin.libvirtd", PROFILE.replace(rule, f"# {rule}"))
    loaded = tmp_path / "sys/kernel/security/apparmor/profiles"
    write(loaded, "libvirtd (complain)\n")
    assert script_status.status(tmp_path)[0] == "ok"
    write(loaded, "libvirtd (enforce)\n")
    state, detail = script_status.status(tmp_path)
    assert state == "failed"
    assert f"add '{rule}'" in detail
    write(profiles / "local/usr.sbin.libvirtd", rule)
    assert script_status.status(tmp_path)[0] == "ok"


@pytest.mark.parametrize("own_rules", ["", "/srv/** r,", "/srv/** r,\n"])
def test_the_emulators_rule_joins_the_operators_own(run, tmp_path, own_rules):
    write(tmp_path / "etc/apparmor.d/usr.sbin.libvirtd", PROFILE)
    local = tmp_path / "etc/apparmor.d/local/usr.sbin.libvirtd"
    write(local, own_rules)
    assert run("--dry-run") == {"would-install"}
    assert local.read_text() == own_rules
    assert (run(), run()) == ({"installed"}, {"unchanged"})
    ours, *others = local.read_text().splitlines()
    assert ours.startswith("/usr/libexec/xen-qemu-system-i386 PUx,")
    assert others == own_rules.splitlines()
    assert (run("--remove"), run("--remove")) == ({"removed"}, {"absent"})
    assert local.read_text() == own_rules
