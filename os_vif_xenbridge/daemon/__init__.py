# SPDX-License-Identifier: Apache-2.0
"""``xenbridge daemon``: its socket and its loops."""
