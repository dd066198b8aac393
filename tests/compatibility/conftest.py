# SPDX-License-Identifier: Apache-2.0
"""The first release, installed from the repository's history."""

import os
import pathlib

import pytest


@pytest.fixture(scope="session")
def release_docs():
    return pathlib.Path(os.environ["XENBRIDGE_RELEASE"], "docs")


@pytest.fixture(scope="session")
def release_python():
    """Run it with -I, or it would import the checkout's package."""
    return pathlib.Path(os.environ["XENBRIDGE_RELEASE_VENV"], "bin/python")
