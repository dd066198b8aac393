# SPDX-License-Identifier: Apache-2.0
"""Two hypervisors for the whole run: os-vif's ovs plugin never reconnects."""

import gc
import logging

import pytest

from tests.nova import hypervisors

pytest.register_assert_rewrite(
    "tests.nova.cloud",
    "tests.nova.scenarios",
    "tests.nova.xen",
    "tests.nova.xen_guest",
)


@pytest.fixture(scope="session")
def both_hypervisors(tmp_path_factory):
    with (
        hypervisors.local("alpha") as alpha,
        hypervisors.remote("beta", tmp_path_factory.mktemp("beta")) as beta,
    ):
        yield alpha, beta
        # That plugin's thread would log its lost server to a closed stream.
        logging.disable()


@pytest.fixture
def with_hypervisors(request, both_hypervisors):
    request.instance.alpha, request.instance.beta = both_hypervisors


def pytest_collection_finish():
    # Nova's modules are a large heap, which each collection would scan.
    gc.freeze()
    gc.set_threshold(50_000)
