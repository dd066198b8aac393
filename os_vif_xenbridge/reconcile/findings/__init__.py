# SPDX-License-Identifier: Apache-2.0
"""What is wrong with a port or a host, given their facts. No I/O."""
