# SPDX-License-Identifier: Apache-2.0
"""The operator's command. docs/cli.md says what of it is public."""
