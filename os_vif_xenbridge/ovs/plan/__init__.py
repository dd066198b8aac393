# SPDX-License-Identifier: Apache-2.0
"""From a snapshot of OVSDB to a list of changes. No I/O."""
