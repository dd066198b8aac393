# SPDX-License-Identifier: Apache-2.0
"""What the first release's manual says, asked of the present code."""

import importlib
import json
import re
import subprocess

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.conf import opts
from os_vif_xenbridge.testing import guests, loading, ports
from tests.support import command, examples

PORT, OTHER, STRAY = map(ports.port, (1, 2, 3))
IDS = f"--port {PORT.id} --instance {PORT.instance.uuid} --mac {PORT.mac}"
LINUX = f"--port {OTHER.id} --instance {OTHER.instance.uuid} --mac {OTHER.mac}"

SESSION = f"""
status
status --bridge br-int
plug {IDS} --dry-run
plug {IDS} --name web --bridge br-int --mtu 1450 --print xl
plug {IDS} --name web --mtu 1450 --print libvirt
plug {LINUX} --linux-bridge brq-test --print xl
list
show {PORT.id[:8]}
show {OTHER.bridge}
show nobody
check --bridge br-int
repair --dry-run
repair {PORT.id}
adopt --dry-run
gc
gc --valid-ports - --min-age 3600 --remove
unplug --dry-run {PORT.id}
unplug {OTHER.id}
unplug --all
list -c port
"""
"""Every command and flag of that release's docs/cli.md."""

# The manual keeps the right to reword these.
PROSE = ("detail", "findings", "subject", "wanted", "found", "remedy")


def test_session_has_every_documented_flag(release_docs):
    page = (release_docs / "cli.md").read_text()
    documented = set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", page))
    not_the_commands = {"--config-file", "--debug", "--only"}
    assert documented - not_the_commands <= set(SESSION.split())


def transcript(xenbridge):
    answers = {}
    for line in SESSION.strip().splitlines():
        has_table = not line.startswith("plug")
        done = xenbridge.attempt(
            *line.split(),
            *["-fjson"] * has_table,
            stdin=f"{PORT.id}\n{STRAY.id}",
        )
        is_json = has_table and done.stdout
        printed = json.loads(done.stdout) if is_json else done.stdout
        answers[line] = done.returncode, printed
    return answers


def assert_kept(then, now, line):
    """Fields may have been added, after the old ones."""
    if isinstance(then, dict):
        assert list(now)[: len(then)] == list(then), line
        for field in then.keys() - PROSE:
            assert now[field] == then[field], line
    elif isinstance(then, list):
        for rows in zip(then, now, strict=True):
            assert_kept(*rows, line)
    else:
        assert now == then, line


def test_commands_answer_as_they_did(ovs, release_python, tmp_path):
    path = loading.write_config(
        tmp_path / "nova.conf", ovsdb_connection=ovs.connection
    )
    # A guest with the original fault, for check and adopt to find.
    guests.XenNic(3, STRAY.mac, "10.0.3.3").attach(
        ovs, "br-int", {"iface-id": STRAY.id, "vm-uuid": STRAY.instance.uuid}
    )
    then = transcript(command.Command(path, (release_python, "-I")))
    assert {status for status, _ in then.values()} == {0, 1, 2}
    now = transcript(command.Command(path))
    for line, (status, printed) in then.items():
        assert now[line][0] == status, line
        if line.startswith("status"):
            # It may come to try further parts.
            del now[line][1][len(printed) :]
        assert_kept(printed, now[line][1], line)


def test_driver_authors_example(release_docs, tmp_path):
    page = release_docs / "driver-authors.md"
    assert "1 passed" in examples.run(page, tmp_path)


def test_python_names(release_docs):
    page = (release_docs / "api.md").read_text()
    dotted = re.findall(r"^\| `(os_vif_xenbridge[\w.]*)\.(\w+)", page, re.M)
    errors = re.findall(r"`(\w+Error)`", page)
    assert dotted and errors
    for module, name in dotted:
        assert hasattr(importlib.import_module(module), name)
    for name in errors:
        assert issubclass(getattr(exceptions, name), exceptions.XenbridgeError)


def test_options_keep_their_defaults(release_python):
    program = (
        "from os_vif_xenbridge import config\n"
        "for opt in opts.OPTS: print(opt.name, opt.default)"
    )
    then = subprocess.check_output([release_python, "-Ic", program], text=True)
    now = {f"{opt.name} {opt.default}" for opt in opts.OPTS}
    assert set(then.splitlines()) <= now
