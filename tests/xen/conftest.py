# SPDX-License-Identifier: Apache-2.0
"""One dom0 serves the whole run, since it takes a minute to boot."""

import contextlib
import os
import pathlib

import pytest

from os_vif_xenbridge.testing import sandbox

pytest.register_assert_rewrite("tests.xen.hosts")

from tests.xen import emulator, hosts  # noqa: E402


@pytest.fixture(scope="session")
def files():
    return pathlib.Path(os.environ["XENBRIDGE_XEN"])


@pytest.fixture(scope="session")
def dom0(request, files, tmp_path_factory):
    sandbox.require_inside()
    (wheel,) = files.glob("wheel/*.whl")
    logs = files / "logs"
    sockets = tmp_path_factory.mktemp("xen")
    hardware = emulator.Hardware()
    with (
        emulator.Emulator(files / "image", sockets, logs, hardware) as qemu,
        contextlib.closing(hosts.Dom0(qemu)) as host,
    ):
        host.await_boot()
        host.install(wheel)
        host.add_networks()
        yield host
        if request.session.testsfailed:
            (logs / "journal.log").write_text(host.journal())
