# SPDX-License-Identifier: Apache-2.0
"""A helper takes a second to start, so a module may share one host.

A module uses either these fixtures or `network`, never both.
"""

import contextlib
import functools
import pathlib
import sys

import pytest

from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.testing import commands, loading, openvswitch, sandbox
from tests.functional.linux import rig
from tests.support import processes


@pytest.fixture(scope="module")
def shared_ovs():
    with sandbox.fresh_network(), openvswitch.OpenVSwitch() as switch:
        switch.add_integration_bridge()
        with loading.loaded_plugin(
            ovsdb_connection=switch.connection, link_type="veth"
        ):
            yield switch


@pytest.fixture
def tenant(shared_ovs):
    """Make a `rig.Tenant`, whose port is unplugged after the test."""
    with contextlib.ExitStack() as cleanup:
        yield functools.partial(rig.Tenant.make, shared_ovs, cleanup)


@pytest.fixture
def hurried(network, load_plugin):
    """A plugin with a short timeout, and a helper that has started."""
    load_plugin(timeout=rig.SHORT_TIMEOUT)
    rig.loaded_backend().probe(Deadline.after(60))


@pytest.fixture
def start_worker(network, tmp_path):
    """Start another process that has the plugin, with the given options."""
    with contextlib.ExitStack() as cleanup:

        def start(threads="native", user="", **options):
            path = loading.write_config(tmp_path / "nova.conf", **options)
            return cleanup.enter_context(processes.Worker(path, threads, user))

        yield start


@pytest.fixture
def sudo_for_nobody(network, tmp_path):
    """Let nobody run privsep-helper, in this mount namespace alone."""
    programs = pathlib.Path(sys.executable).parent
    rules = tmp_path / "sudoers"
    rules.write_text(
        f'Defaults !fqdn, !syslog, !pam_session, secure_path="{programs}"\n'
        f"nobody ALL = (root) NOPASSWD: {programs}/privsep-helper *\n"
    )
    rules.chmod(0o440)
    commands.run("mount", "--no-mtab", "--bind", rules, "/etc/sudoers")
    yield
    commands.run("umount", "--no-mtab", "/etc/sudoers")
