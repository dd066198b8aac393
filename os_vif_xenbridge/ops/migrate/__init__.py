# SPDX-License-Identifier: Apache-2.0
"""Move an xl or libvirt guest to another host, with its ports.

One rule makes every failure safe: a port's binding follows the guest, and
moves only when the guest is seen to run on the target.
"""
