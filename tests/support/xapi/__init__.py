# SPDX-License-Identifier: Apache-2.0
"""A stateful stand-in for XAPI, written from a reading of its source."""
