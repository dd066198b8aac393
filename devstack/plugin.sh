# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# Devstack sources this once for each phase, under errexit and xtrace.

function xenbridge_install {
    setup_develop "$(dirname "${BASH_SOURCE[0]}")/.."
}

# Not NOVA_CPU_CONF: devstack makes that from NOVA_CONF after this phase.
function xenbridge_configure {
    local option
    if [[ -n ${XENBRIDGE_COMPUTE_DRIVER:-} ]]; then
        iniset "$NOVA_CONF" DEFAULT compute_driver "$XENBRIDGE_COMPUTE_DRIVER"
    fi
    if [[ ${XENBRIDGE_COMPUTE_DRIVER:-} == xenbridge.XenDriver ]]; then
        # Devstack has set these for KVM, and that driver would refuse them.
        for option in virt_type cpu_mode cpu_model cpu_models; do
            inidelete "$NOVA_CONF" libvirt "$option"
        done
    fi
    iniset "$NOVA_CONF" os_vif_xenbridge ovsdb_connection \
        "$XENBRIDGE_OVSDB_CONNECTION"
    # The subshell keeps the password out of the trace, and the trace on.
    (
        set +o xtrace
        for option in xenapi_{url,username,password,host,ca_file}; do
            xenbridge_set_verbatim "$option" "XENBRIDGE_${option^^}"
        done
    )
}

# xenbridge_set_verbatim OPTION VARIABLE
#
# iniset would expand a password's wildcards, squeeze its spaces, and show it
# in sed's arguments.
function xenbridge_set_verbatim {
    local value=${!2:-}
    if [[ $value == *[$'\r\n']* ]]; then
        die "$LINENO" "$2 holds a line break"
    fi
    inidelete "$NOVA_CONF" os_vif_xenbridge "$1"
    if [[ -n $value ]]; then
        # oslo.config takes off one pair of quotes, and reads \$ as $.
        printf '%s = "%s"\n' "$1" "${value//\$/\\\$}" |
            sed -i '/^\[os_vif_xenbridge\]/r /dev/stdin' "$NOVA_CONF"
    fi
}

# Prints the file that nova-compute plugged with, if stack.sh got that far.
function xenbridge_config_file {
    local file
    for file in "$NOVA_CPU_CONF" "$NOVA_CONF"; do
        if [[ -f $file ]] &&
            ini_has_option "$file" os_vif_xenbridge ovsdb_connection; then
            echo "$file"
            return
        fi
    done
}

# A failure must not stop the rest of the teardown. By the time of the clean
# phase, devstack may have stopped Open vSwitch.
function xenbridge_unplug_all {
    local command=$NOVA_BIN_DIR/xenbridge file
    file=$(xenbridge_config_file)
    if [[ -n $file && -x $command ]] &&
        ! sudo "$command" --config-file "$file" unplug --all --force; then
        warn "$LINENO" "Some of os-vif-xenbridge's wiring may remain"
    fi
}

if is_service_enabled n-cpu; then
    case "$1 ${2:-}" in
    "stack install")
        echo_summary "Installing os-vif-xenbridge"
        xenbridge_install
        ;;
    "stack post-config")
        echo_summary "Configuring os-vif-xenbridge"
        xenbridge_configure
        ;;
    "unstack " | "clean ")
        xenbridge_unplug_all
        ;;
    esac
fi
