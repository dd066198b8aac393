# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# Usage: phases.sh 'MODE PHASE'...
#
# Calls the plugin as stack.sh, unstack.sh and clean.sh do.

# Devstack's library keeps its plugins in these.
# shellcheck disable=SC2034
declare -A GITREPO GITDIR GITBRANCH
# shellcheck source=tests/devstack/functions
source "$TOP_DIR/functions"

# The sandbox is root already, and sudo may not be installed.
function sudo {
    "$@"
}

enable_plugin os-vif-xenbridge unused
set -o errexit -o xtrace
for words in source "$@"; do
    read -ra arguments <<<"$words"
    run_phase "${arguments[@]}"
done
: "every phase has returned"
