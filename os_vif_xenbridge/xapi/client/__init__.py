# SPDX-License-Identifier: Apache-2.0
"""The way to XAPI: login, transport, and each read and write."""
