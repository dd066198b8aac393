# SPDX-License-Identifier: Apache-2.0
"""Let ``nova.virt.xenbridge`` be imported, however nova is installed.

Nova looks for a compute driver only below ``nova.virt``. A file of ours in
``site-packages/nova`` would not do: if nova is an editable install, as under
devstack, Python looks in nova's source tree instead.

The ``.pth`` file beside this one runs `install` whenever Python starts, so
nothing more is imported until nova asks for the driver.

A bad option can stop nova-compute before it does ask. The finder therefore
also adds a filter to that program's log, which makes one line of the error.
It also stops a nova-compute in which a later file overrides the Xen driver.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from logging import LogRecord
    from types import ModuleType


class DriverFinder:
    """An import finder and loader for that one name."""

    @classmethod
    def find_spec(
        cls, name: str, path: object = None, target: object = None
    ) -> "ModuleSpec | None":
        if "nova.cmd.compute" in sys.modules:
            _watch_start(name)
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


def _watch_start(importing: str) -> None:
    if importing == "nova.config":
        # By now nova has chosen its kind of thread, as it must first.
        import logging

        logging.getLogger("nova").addFilter(_shorten)
    elif importing == "os_vif_xenbridge.plugin":
        # It loads os-vif's plugins as soon as it has read its files.
        from os_vif_xenbridge.nova import startup

        startup.require_xen_driver_if_named()


def _shorten(record: "LogRecord") -> bool:
    if record.levelname == "CRITICAL" and record.exc_info:
        from os_vif_xenbridge.nova import startup

        startup.shorten(record)
    return True


def install() -> None:
    # In a virtual environment Python reads each .pth file twice.
    if DriverFinder not in sys.meta_path:
        # The last finder would hear only of modules that no other has.
        sys.meta_path.insert(0, DriverFinder)
