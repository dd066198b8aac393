# SPDX-License-Identifier: Apache-2.0
"""Move an xl or libvirt guest to another host, with its ports."""
