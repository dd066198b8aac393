# SPDX-License-Identifier: Apache-2.0
"""Virtual environments to install into, where there is no package index."""

import pathlib
import shutil
import subprocess
import sys
import sysconfig
import venv

TOP = pathlib.Path(__file__).parents[2]
DOWNLOADS = pathlib.Path(sys.prefix, "downloads")
OFFLINE = ("-q", "--no-deps", "--no-index", "--find-links", DOWNLOADS)


def run(*command, cwd="/"):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def copy_source(directory):
    """Copy this project, so that building it leaves the checkout alone."""
    hidden = shutil.ignore_patterns(".*", "*.egg-info", "build")
    shutil.copytree(TOP, directory, ignore=hidden, dirs_exist_ok=True)
    return directory


class Environment:
    """Borrows what the running one has, less this package and `without`."""

    def __init__(self, home, without=()):
        venv.create(home, symlinks=True)
        self.bin = home / "bin"
        self.python = self.bin / "python"
        (self.site,) = home.glob("lib/python*/site-packages")
        borrowed = home / "borrowed"
        borrowed.mkdir()
        for path in pathlib.Path(sysconfig.get_path("purelib")).iterdir():
            if not path.name.startswith(("os_vif_xenbridge", "__", *without)):
                (borrowed / path.name).symlink_to(path)
        (self.site / "borrowed.pth").write_text(f"{borrowed}\n")

    def pip(self, *arguments):
        run(self.python, "-m", "pip", *arguments)
