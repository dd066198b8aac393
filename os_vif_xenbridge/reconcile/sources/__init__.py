# SPDX-License-Identifier: Apache-2.0
"""Each source turns one kind of event into "look at this port"."""
