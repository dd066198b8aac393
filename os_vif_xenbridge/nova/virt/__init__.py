# SPDX-License-Identifier: Apache-2.0
"""Nova finds the modules of this directory as ``nova.virt.NAME``."""
