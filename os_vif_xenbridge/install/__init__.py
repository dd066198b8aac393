# SPDX-License-Identifier: Apache-2.0
"""The files that go on a host."""
