# SPDX-License-Identifier: Apache-2.0
"""Imports run downward, as docs/architecture.md says."""

import pathlib
import re

import pytest

import os_vif_xenbridge

TOP = pathlib.Path(os_vif_xenbridge.__file__).parent
BACK_ENDS = {"linux", "ovs", "xapi"}
CALLERS = {"cli", "hotplug", "nova", "ops", "plugin"}


def imported_by(pattern):
    statement = r"from os_vif_xenbridge(?:\.(\w+)| import (\([^)]*\)|.*))"
    paths = list(TOP.glob(pattern))
    assert paths
    return {
        name
        for path in paths
        for found in re.findall(statement, path.read_text())
        for name in re.findall(r"\w+", " ".join(found))
    }


@pytest.mark.parametrize(
    ("pattern", "forbidden"),
    [
        ("cli/*.py", BACK_ENDS),
        ("nova/**/*.py", BACK_ENDS | {"cli"}),
        ("plugin.py", BACK_ENDS | {"cli", "nova"}),
        ("hotplug/*.py", BACK_ENDS | {"cli", "nova"}),
        ("ops/**/*.py", BACK_ENDS | {"cli", "hotplug", "nova"}),
        *(
            (f"{name}/**/*.py", BACK_ENDS - {name} | CALLERS | {"host"})
            for name in sorted(BACK_ENDS)
        ),
    ],
)
def test_layer_imports_nothing_above_or_beside_it(pattern, forbidden):
    assert imported_by(pattern) & forbidden == set()
