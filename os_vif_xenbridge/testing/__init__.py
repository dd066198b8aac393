# SPDX-License-Identifier: Apache-2.0
"""A private Open vSwitch, stand-in guests and a fake XAPI.

For the demo, this project's tests, and the tests of virt drivers.
"""
