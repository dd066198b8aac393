# SPDX-License-Identifier: Apache-2.0
"""The privsep helper, which makes all changes to the kernel."""
