# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# Style of the Python and shell code, the imports, and the release notes.
source tools/lib.sh

need_packages git shellcheck
need_dev_venv
"$VENV/bin/ruff" check .
"$VENV/bin/ruff" format --check --quiet .
git grep -lE '^(#!.*bash|# shellcheck shell=)' | xargs shellcheck -x
"$VENV/bin/lint-imports" --no-cache
"$VENV/bin/reno" --quiet lint
