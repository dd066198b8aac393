# SPDX-License-Identifier: Apache-2.0
"""Run a page's example as the page says."""

import re
import subprocess


def run(page, directory):
    """Save each Python block under its first line's name; run the shell's."""

    def blocks(language):
        pattern = rf"^```{language}\n(.*?)^```$"
        return re.findall(pattern, page.read_text(), re.M | re.S)

    for code in blocks("python"):
        name = code.splitlines()[0].removeprefix("# ")
        (directory / name).write_text(code)
    (command,) = blocks("sh")
    return subprocess.run(
        command.split(),
        cwd=directory,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ).stdout
