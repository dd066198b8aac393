# SPDX-License-Identifier: Apache-2.0
"""Start each build afresh. setup.cfg has all the rest."""

import shutil

import setuptools
from setuptools.command import build_py


class CleanBuild(build_py.build_py):
    def run(self) -> None:
        # Setuptools packs all that build/ holds, also from an older release.
        shutil.rmtree(self.build_lib, ignore_errors=True)
        super().run()


setuptools.setup(cmdclass={"build_py": CleanBuild})
