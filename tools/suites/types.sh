# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# Strict mypy on the package.
source tools/lib.sh

need_dev_venv
"$VENV/bin/mypy"
