# SPDX-License-Identifier: Apache-2.0
"""``check``, ``why`` and ``status``. They change nothing."""
