# SPDX-License-Identifier: Apache-2.0
"""What the command does before it looks at the host."""

import re
import shlex
import subprocess
import sys

import pytest

from os_vif_xenbridge.cli import main

COMMANDS = list(main.COMMANDS)


def xenbridge(*arguments, python=()):
    return subprocess.run(
        [sys.executable, *python, "-m", "os_vif_xenbridge.cli", *arguments],
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "nova.conf"),
        (b"[os_vif_xenbridge]\nxenapi_password hunter2\n", "nova.conf:2"),
        (b"[os_vif_xenbridge]\ntimeout = soon\n", "timeout"),
        (b"\xff\xfe[\0", "nova.conf"),
    ],
)
def test_a_bad_config_file_is_one_line(tmp_path, content, cause):
    path = tmp_path / "nova.conf"
    if content:
        path.write_bytes(content)
    # Even with good options, this would stop short of the host.
    done = xenbridge("--config-file", path, "unplug")
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2
    assert cause in line
    assert "hunter2" not in line


def test_completion_knows_every_command_and_imports_no_os_vif():
    done = xenbridge("complete", python=["-X", "importtime"])
    names = sorted(
        {name.split()[0] for name in (*COMMANDS, "complete", "help")}
    )
    assert f"cmds='{' '.join(names)}'" in done.stdout
    assert "--valid-ports" in done.stdout
    imported = {line.split()[-1] for line in done.stderr.splitlines()}
    assert "ovsdbapp" in imported
    assert not imported & {"os_vif", "pyroute2", "openstack", "XenAPI"}


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example_that_parses_and_the_exit_statuses(name):
    app = main.Xenbridge()
    factory, _, _ = app.command_manager.find_command([name])
    parser = factory(app, None).get_parser(name)
    example = re.search(rf"\n  xenbridge {name}(.*)\n", parser.format_help())
    parser.parse_args(shlex.split(example[1]))
    assert "\nexit status:\n  0  " in parser.format_help()


def test_no_command_is_an_error_and_not_a_shell():
    assert xenbridge().returncode == 2
