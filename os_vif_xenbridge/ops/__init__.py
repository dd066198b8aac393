# SPDX-License-Identifier: Apache-2.0
"""What an operator asks of a host, as functions of one snapshot of it."""
