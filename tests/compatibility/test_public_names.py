# SPDX-License-Identifier: Apache-2.0
"""What a past release's manual says, asked of the present code."""

import importlib
import json
import re
import subprocess

from oslo_utils import importutils

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.cli import main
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
"""Every command and flag of release 1.0's docs/cli.md."""

SINCE_1_1 = f"""
plug --port {PORT.id} --mac {PORT.mac} --name web --hotplug --print xl
plug --port {OTHER.id} --mac {OTHER.mac} --hotplug --print libvirt
check --min-severity error
adopt --dry-run vif3.0
adopt --undo --dry-run {PORT.id}
why {PORT.id}
unplug --instance {PORT.id}
unplug --all
"""

# The manual keeps the right to reword these.
PROSE = ("detail", "findings", "subject", "wanted", "found", "remedy")


def test_every_documented_flag_is_still_offered(release_docs):
    page = (release_docs / "cli.md").read_text()
    flags = r"(?<![\w-])--[a-z][a-z-]+"
    app = main.Xenbridge()
    offered = app.parser.format_help() + "".join(
        entry.load()(app, None).get_parser(name).format_help()
        for name, entry in app.command_manager
    )
    of_tools_bench = {"--only"}
    documented = set(re.findall(flags, page)) - of_tools_bench
    assert documented <= set(re.findall(flags, offered))


def transcript(xenbridge, session):
    answers = {}
    for line in filter(None, session.splitlines()):
        has_table = not line.startswith("plug")
        done = xenbridge.attempt(
            *line.split(),
            *["-fjson"] * has_table,
            stdin=f"{PORT.id}\n{STRAY.id}",
        )
        is_json = has_table and done.stdout
        printed = json.loads(done.stdout) if is_json else done.stdout
        answers[f"{line} (step {len(answers)})"] = done.returncode, printed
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


def test_commands_answer_as_they_did(ovs, release, release_python, tmp_path):
    session = SESSION + SINCE_1_1 * (release.name != "1.0.0")
    path = loading.write_config(
        tmp_path / "nova.conf", ovsdb_connection=ovs.connection
    )
    # A guest with the original fault, for check and adopt to find.
    guests.XenNic(3, STRAY.mac, "10.0.3.3").attach(
        ovs, "br-int", {"iface-id": STRAY.id, "vm-uuid": STRAY.instance.uuid}
    )
    then = transcript(command.Command(path, (release_python, "-I")), session)
    assert {status for status, _ in then.values()} == {0, 1, 2}
    now = transcript(command.Command(path), session)
    for line, (status, printed) in then.items():
        assert now[line][0] == status, line
        if line.startswith(("status", "why")):
            # They may come to look at further parts, after the old ones.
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
        "from importlib.metadata import entry_points as find\n"
        "(point,) = find(group='oslo.config.opts', name='os_vif_xenbridge')\n"
        "for opt in point.load()()[0][1]: print(opt.name, opt.default)"
    )
    then = subprocess.check_output([release_python, "-Ic", program], text=True)
    now = {f"{opt.name} {opt.default}" for opt in opts.OPTS}
    # Its default, auto, still gives a patch everywhere but under OVN.
    assert set(then.splitlines()) - now == {"link_type patch"}


def test_the_sudoers_line_names_the_privsep_context():
    context = "os_vif_xenbridge.linux.privsep.privileged.CONTEXT"
    assert importutils.import_class(context).pypath == context
