# SPDX-License-Identifier: Apache-2.0
"""Put nova-hook/ at the top of site-packages. setup.cfg has all the rest."""

import pathlib

import setuptools
from setuptools.command import build_py


class BuildWithNovaHook(build_py.build_py):
    def run(self) -> None:
        super().run()
        # An editable wheel leaves out whatever is in build_lib.
        top = (
            self.get_finalized_command("install").install_lib
            if self.editable_mode
            else self.build_lib
        )
        for path in pathlib.Path("nova-hook").glob("os_vif_xenbridge_*"):
            self.copy_file(str(path), top)


setuptools.setup(cmdclass={"build_py": BuildWithNovaHook})
