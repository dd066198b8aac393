# SPDX-License-Identifier: Apache-2.0
"""What ``nova.virt.xenbridge`` holds: the values of ``compute_driver``."""

from os_vif_xenbridge.nova.libvirt import DrainingLibvirtDriver, LibvirtDriver
from os_vif_xenbridge.nova.xen.driver import XenDriver

__all__ = ["DrainingLibvirtDriver", "LibvirtDriver", "XenDriver"]
