# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# Tests that need neither root nor a daemon.
source tools/lib.sh

need_packages openssl
need_dev_venv
"$VENV/bin/pytest" -q tests/unit "$@"
