# SPDX-License-Identifier: Apache-2.0
"""The options, the files that hold them, and their defaults."""
