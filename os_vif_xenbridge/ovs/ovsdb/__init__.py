# SPDX-License-Identifier: Apache-2.0
"""The connection to OVSDB, and the batching of transactions over it."""
