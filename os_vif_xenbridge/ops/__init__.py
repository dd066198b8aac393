# SPDX-License-Identifier: Apache-2.0
"""The operator's tasks, one to a module. Each returns typed results."""
