# SPDX-License-Identifier: Apache-2.0
"""The example in docs/driver-authors.md, run as the page says."""

import re

from tests.nova import installs


def blocks(language):
    page = (installs.TOP / "docs/driver-authors.md").read_text()
    return re.findall(rf"^```{language}\n(.*?)^```$", page, re.M | re.S)


def test_example_passes_its_own_test(tmp_path):
    for code in blocks("python"):
        name = code.splitlines()[0].removeprefix("# ")
        (tmp_path / name).write_text(code)
    (command,) = blocks("sh")
    assert "1 passed" in installs.run(*command.split(), cwd=tmp_path)
