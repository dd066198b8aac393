# SPDX-License-Identifier: Apache-2.0
"""From a snapshot of XAPI's records to a list of changes. No I/O."""
