# SPDX-License-Identifier: Apache-2.0
"""``compute_driver`` is found, however nova and this package are installed."""

import pathlib
import shutil
import sys

import pytest

from tests.nova import installs

LOAD_THE_DRIVER = """
import sys
assert not {"nova", "os_vif_xenbridge"} & set(sys.modules)

import nova.objects
import os_vif
from oslo_utils import importutils

nova.objects.register_all()
os_vif.initialize()
driver = importutils.import_class("nova.virt.xenbridge.LibvirtDriver")
print(nova.__file__, sys.modules[driver.__module__].__file__, sep="\\n")
"""


def install(environment, style, what):
    editable = ["--editable"] if style == "editable" else []
    environment.pip(
        "install", *installs.OFFLINE, "--no-compile", *editable, what
    )


def unpacked(sdist, directory):
    shutil.unpack_archive(sdist, directory)
    (source,) = directory.iterdir()
    return source


@pytest.fixture(scope="module")
def our_source(tmp_path_factory):
    """Our source distribution, unpacked."""
    tree = installs.copy_source(tmp_path_factory.mktemp("tree"))
    build = "from setuptools import build_meta; build_meta.build_sdist('out')"
    installs.run(sys.executable, "-c", build, cwd=tree)
    (sdist,) = (tree / "out").iterdir()
    return unpacked(sdist, tmp_path_factory.mktemp("ours"))


@pytest.fixture(scope="module", params=["wheel", "editable"])
def with_nova(request, tmp_path_factory):
    """An environment with nova, and the directory that nova is in."""
    environment = installs.Environment(
        tmp_path_factory.mktemp("venv"), without=["nova"]
    )
    if request.param == "wheel":
        (what,) = installs.DOWNLOADS.glob("nova-*.whl")
        home = environment.site
    else:
        (sdist,) = installs.DOWNLOADS.glob("nova-*.tar.gz")
        what = home = unpacked(sdist, tmp_path_factory.mktemp("nova"))
    install(environment, request.param, what)
    return environment, home


@pytest.mark.parametrize("style", ["wheel", "editable"])
def test_driver_is_found_and_uninstalls_cleanly(with_nova, our_source, style):
    environment, novas_home = with_nova
    install(environment, style, our_source)

    printed = installs.run(environment.python, "-c", LOAD_THE_DRIVER)
    nova_file, our_file = map(pathlib.Path, printed.splitlines())
    assert nova_file.parents[1] == novas_home
    our_home = our_source if style == "editable" else environment.site
    assert our_file.parents[2] == our_home

    environment.pip("uninstall", "--yes", "os-vif-xenbridge")
    assert list(environment.site.glob("*xenbridge*")) == []
