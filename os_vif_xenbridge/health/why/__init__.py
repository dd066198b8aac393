# SPDX-License-Identifier: Apache-2.0
"""Follow a frame from a guest's device to the first step that is broken."""
