# SPDX-License-Identifier: Apache-2.0
"""A private Open vSwitch, and stand-in guests.

For the demo, this project's tests, and the tests of virt drivers.
"""
