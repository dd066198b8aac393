# SPDX-License-Identifier: Apache-2.0
"""Two hypervisors for the whole run: os-vif's ovs plugin never reconnects."""

import gc
import logging
import os
import posix

import greenlet
import pytest

from os_vif_xenbridge.testing import sandbox
from tests.nova import hypervisors

pytest.register_assert_rewrite(
    "tests.nova.cloud",
    "tests.nova.scenarios",
    "tests.nova.xen",
    "tests.nova.xen_guest",
)


def keep_namespaces_with_green_threads():
    """They share one real thread, and so would share its namespace."""
    here, entered = "/proc/thread-self/ns/net", {}
    # Eventlet's os.open and os.close would switch threads.
    home = posix.open(here, os.O_RDONLY)

    def on_switch(event, threads):
        leaving, coming = threads
        if not os.path.samestat(os.stat(here), os.stat(home)):
            entered[leaving] = posix.open(here, os.O_RDONLY)
            sandbox.libc_call("setns", home, sandbox.CLONE_NEWNET)
        if away := entered.pop(coming, None):
            sandbox.libc_call("setns", away, sandbox.CLONE_NEWNET)
            posix.close(away)

    greenlet.settrace(on_switch)


@pytest.fixture(scope="session")
def both_hypervisors(tmp_path_factory):
    keep_namespaces_with_green_threads()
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
