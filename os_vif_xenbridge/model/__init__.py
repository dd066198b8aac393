# SPDX-License-Identifier: Apache-2.0
"""The wanted state and the found state, as plain data. No I/O."""
