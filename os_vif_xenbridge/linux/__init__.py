# SPDX-License-Identifier: Apache-2.0
"""Linux bridges, veth pairs and taps. Only `wait_for_ifindex` is public.

The caller's process only looks and plans. Every change is made in the
privsep helper.
"""

from os_vif_xenbridge.linux.ifindex import wait_for_ifindex

__all__ = ["wait_for_ifindex"]
