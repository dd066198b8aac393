# SPDX-License-Identifier: Apache-2.0
"""The compute driver that routes nova's VIFs to the plugin."""
