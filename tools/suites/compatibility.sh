# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# What the first release left on a host, and what was written against it.
source tools/nova.sh

FIRST_RELEASE=ebc3ef8

need_rig
need_packages git
export XENBRIDGE_RELEASE=$CACHE/release-$FIRST_RELEASE
if [[ ! -d $XENBRIDGE_RELEASE ]]; then
    mkdir -p "$XENBRIDGE_RELEASE.part"
    git archive "$FIRST_RELEASE" | tar -xC "$XENBRIDGE_RELEASE.part"
    mv "$XENBRIDGE_RELEASE.part" "$XENBRIDGE_RELEASE"
fi
need_venv release "$XENBRIDGE_RELEASE"
export XENBRIDGE_RELEASE_VENV=$VENV
# The driver authors' example imports nova.
need_nova34
pytest_in_sandbox -q --disable-warnings tests/compatibility "$@"
