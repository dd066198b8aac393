# SPDX-License-Identifier: Apache-2.0
"""One dom0 serves the whole run, since it takes a minute to boot."""

import contextlib
import os
import pathlib

import pytest

from os_vif_xenbridge.testing import sandbox

pytest.register_assert_rewrite("tests.xen.hosts")

from tests.xen import hosts, machine  # noqa: E402


@pytest.fixture(scope="session")
def files():
    return pathlib.Path(os.environ["XENBRIDGE_XEN"])


@pytest.fixture(scope="session")
def dom0(request, files, tmp_path_factory):
    sandbox.require_inside()
    (wheel,) = files.glob("wheel/*.whl")
    logs = files / "logs"
    logs.mkdir(exist_ok=True)
    sockets = tmp_path_factory.mktemp("xen")
    with (
        machine.powered_on(files / "image", sockets, logs, machine.Hardware()),
        contextlib.closing(hosts.Dom0(sockets)) as host,
    ):
        host.run("systemctl", "is-system-running", "--wait")
        host.install(wheel)
        host.add_networks()
        yield host
        if request.session.testsfailed:
            (logs / "journal.log").write_text(host.journal())
