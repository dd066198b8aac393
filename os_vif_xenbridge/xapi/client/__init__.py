# SPDX-License-Identifier: Apache-2.0
"""The XAPI client: login, transport, reads and writes."""
