# SPDX-License-Identifier: Apache-2.0
"""The way to the kernel: reads from here, changes from the helper."""
