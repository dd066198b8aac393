# SPDX-License-Identifier: Apache-2.0
"""The example in docs/driver-authors.md, run as the page says."""

from tests.nova import installs
from tests.support import examples


def test_example_passes_its_own_test(tmp_path):
    page = installs.TOP / "docs/driver-authors.md"
    assert "1 passed" in examples.run(page, tmp_path)
