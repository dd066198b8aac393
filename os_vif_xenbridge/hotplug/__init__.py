# SPDX-License-Identifier: Apache-2.0
"""The script that Xen calls for each of a guest's devices, and its set-up."""
