# SPDX-License-Identifier: Apache-2.0
"""Open vSwitch: the interim bridge and its link, through OVSDB."""
