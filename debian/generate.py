# SPDX-License-Identifier: Apache-2.0
"""Usage: generate.py ROOT

Write the files that come from the code, so that they cannot drift from it.
"""

import contextlib
from importlib import metadata
import io
import os
import pathlib
import sys

from os_vif_xenbridge.cli import main
from os_vif_xenbridge.install import scripts, units

MANUAL = "/usr/share/doc/os-vif-xenbridge"


def printed(*arguments: str) -> str:
    with (
        contextlib.redirect_stdout(io.StringIO()) as text,
        contextlib.suppress(SystemExit),
    ):
        if main.main(arguments):
            raise RuntimeError(f"xenbridge {arguments} has failed")
    return text.getvalue()


def as_is(text: str) -> str:
    """Return roff that shows this text with its own line breaks."""
    escaped = text.replace("\\", r"\e").replace("-", r"\-")
    lines = (rf"\&{line}" for line in escaped.strip().splitlines())
    return "\n".join([".nf", *lines, ".fi"])


def man_page() -> str:
    version = metadata.version("os-vif-xenbridge")
    parts = [
        f'.TH XENBRIDGE 1 "" "os-vif-xenbridge {version}"',
        ".SH NAME\nxenbridge \\- keep Xen guests on their neutron networks",
        f".SH SYNOPSIS\n{as_is(printed('--help'))}\n.SH COMMANDS",
        *(
            f".SS {name}\n{as_is(printed('help', *name.split()))}"
            for name in main.COMMANDS
        ),
        f".SH SEE ALSO\n{as_is(f'The manual, in {MANUAL}')}",
    ]
    return "\n".join(parts) + "\n"


os.environ["COLUMNS"] = "70"
sys.argv[0] = "xenbridge"
for file in (
    *scripts.packages_programs(),
    *map(scripts.for_package, scripts.drop_ins()),
    units.packages_unit(),
    scripts.File("usr/share/man/man1/xenbridge.1", man_page()),
    scripts.File(
        "usr/share/bash-completion/completions/xenbridge", printed("complete")
    ),
):
    path = pathlib.Path(sys.argv[1], file.path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(file.text)
    path.chmod(file.mode)
