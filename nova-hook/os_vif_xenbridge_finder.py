# SPDX-License-Identifier: Apache-2.0
"""Let ``nova.virt.xenbridge`` be imported, however nova is installed.

Nova looks for a compute driver only below ``nova.virt``. A file of ours in
``site-packages/nova`` would not do: if nova is an editable install, as under
devstack, Python looks in nova's source tree instead.

The ``.pth`` file beside this one runs `install` whenever Python starts, so
nothing more is imported until nova asks for the driver.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType


class DriverFinder:
    """An import finder and loader for that one name."""

    @classmethod
    def find_spec(
        cls, name: str, path: object = None, target: object = None
    ) -> "ModuleSpec | None":
        if name != "nova.virt.xenbridge":
            return None
        from importlib import util

        return util.spec_from_loader(name, cls)

    @staticmethod
    def create_module(spec: "ModuleSpec") -> None:
        """Leave it to Python."""

    @staticmethod
    def exec_module(module: "ModuleType") -> None:
        from os_vif_xenbridge.nova import driver

        for name in driver.__all__:
            setattr(module, name, getattr(driver, name))


def install() -> None:
    # In a virtual environment Python reads each .pth file twice.
    if DriverFinder not in sys.meta_path:
        sys.meta_path.append(DriverFinder)
