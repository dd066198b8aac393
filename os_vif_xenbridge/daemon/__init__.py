# SPDX-License-Identifier: Apache-2.0
"""The daemon's process: signals, systemd, its socket, log and metrics."""
