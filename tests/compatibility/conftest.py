# SPDX-License-Identifier: Apache-2.0
"""Each past release, installed from the repository's history."""

import os
import pathlib

import pytest

RELEASES = pathlib.Path(os.environ["XENBRIDGE_RELEASES"])


@pytest.fixture(
    params=sorted(RELEASES.glob("*[0-9]")), ids=lambda path: path.name
)
def release(request):
    return request.param


@pytest.fixture
def release_docs(release):
    return release / "docs"


@pytest.fixture
def release_python(release):
    """Run it with -I, or it would import the checkout's package."""
    return (release / "venv").resolve() / "bin/python"
