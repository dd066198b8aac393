# SPDX-License-Identifier: Apache-2.0
"""The operator's jobs on ports, one to a module."""
