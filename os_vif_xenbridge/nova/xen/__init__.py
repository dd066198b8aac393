# SPDX-License-Identifier: Apache-2.0
"""Only what differs when nova's libvirt driver runs on Xen."""
