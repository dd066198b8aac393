# SPDX-License-Identifier: Apache-2.0
"""Linux bridges and veth pairs, through netlink."""
