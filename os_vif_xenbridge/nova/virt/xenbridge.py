# SPDX-License-Identifier: Apache-2.0
"""The values of ``compute_driver``."""

from os_vif_xenbridge.nova.libvirt import DrainingLibvirtDriver, LibvirtDriver
from os_vif_xenbridge.nova.xen.driver import XenDriver

__all__ = ["DrainingLibvirtDriver", "LibvirtDriver", "XenDriver"]
