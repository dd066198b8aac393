# SPDX-License-Identifier: Apache-2.0
"""XAPI: networks and VIFs."""
