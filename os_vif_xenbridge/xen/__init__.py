# SPDX-License-Identifier: Apache-2.0
"""What Xen keeps: xenstore, names, xl files and libvirt XML."""
