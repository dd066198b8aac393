# SPDX-License-Identifier: Apache-2.0
"""A pool for each module, beside one neutron."""

import os
import re

import pytest

from tests.neutron import tenants
from tests.neutron.pool import members, rig


@pytest.fixture(scope="module")
def bare_pool(neutron, tmp_path_factory):
    # The pool has its own agents, and this one would only take their time.
    neutron.agent.kill()
    with (
        pytest.MonkeyPatch.context() as patch,
        rig.Pool(tmp_path_factory.mktemp("pool"), neutron.ovs) as pool,
    ):
        patch.setenv("PATH", str(members.SYSTEMCTL.parent), os.pathsep)
        patch.setenv("no_proxy", "127.0.0.1")
        yield pool


@pytest.fixture(autouse=True)
def _daemons_log(bare_pool):
    before = len(bare_pool.log)
    yield
    log = bare_pool.log[before:]
    # pytest shows this if the test has failed.
    print(log[-12000:])
    assert not re.search(r"(?m)^(?!agent of).*Traceback", log)
    assert members.PASSWORD not in log


@pytest.fixture(scope="session")
def group(neutron):
    """The name of a group that lets in `traffic.OPEN_PORT`."""
    tenants.security_group()
    return "sg=test"
