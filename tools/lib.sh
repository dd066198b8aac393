# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# Sourced by the scripts in tools/. Installs what is missing, and says so.

TOP=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CACHE=${XENBRIDGE_CACHE:-$TOP/.cache}
PATH=$PATH:/usr/sbin:/sbin
cd "$TOP" || exit

function say {
    echo "==> $*" >&2
}

function as_root {
    if ((EUID == 0)); then
        "$@"
    else
        sudo --preserve-env env "PATH=$PATH" PYTHONDONTWRITEBYTECODE=1 "$@"
    fi
}

function installed_packages {
    dpkg-query -W -f '${db:Status-Status} ${Package}\n' |
        sed -n 's/^installed //p' | sort -u
}

# need_packages NAME...: install Debian packages, but none of their services.
function need_packages {
    local before missing
    before=$(installed_packages)
    mapfile -t missing < <(printf '%s\n' "$@" | sort -u |
        comm -23 - <(echo "$before"))
    ((${#missing[@]})) || return 0
    say "Installing ${missing[*]} (their services stay off)"
    as_root "$TOP/tools/install-packages" "${missing[@]}"
}

# What os_vif_xenbridge.testing runs.
function need_rig {
    need_packages ethtool iproute2 iptables iputils-ping openssl \
        openvswitch-switch procps util-linux
}

# Unpack Xen's hotplug scripts below XENBRIDGE_XEN_SCRIPTS. Installing their
# package would change how this host boots.
function need_xen_scripts {
    local target=$CACHE/xen-scripts
    export XENBRIDGE_XEN_SCRIPTS=$target
    need_packages xenstore-utils
    [[ -d $target/etc/xen/scripts ]] && return
    say "Unpacking Xen's scripts in ${target#"$TOP"/}"
    mkdir -p "$target"
    (cd "$target" && apt-get download -qq xen-utils-common)
    dpkg-deb --extract "$target"/xen-utils-common_*.deb "$target"
}

# need_venv NAME PIP_ARGUMENT...: set VENV to a virtual environment with these
# installed. It is made again when the arguments or setup.cfg change.
function need_venv {
    local python=${PYTHON:-python3} wanted
    VENV=$CACHE/venv-$1
    shift
    # An editable install has no bytecode, and root's runs must leave none.
    "$python" -m compileall -q os_vif_xenbridge
    wanted=$(echo "$TOP $python $*" | cat - setup.cfg | sha256sum)
    [[ -f $VENV/made-for && $(<"$VENV/made-for") == "$wanted" ]] && return
    "$python" -c 'import ensurepip' 2>/dev/null || need_packages python3-venv
    say "Installing $* into ${VENV#"$TOP"/}"
    "$python" -m venv --clear "$VENV"
    if ! "$VENV/bin/pip" install "$@" >"$VENV/pip.log" 2>&1; then
        cat "$VENV/pip.log" >&2
        return 1
    fi
    echo "$wanted" >"$VENV/made-for"
}

function need_dev_venv {
    need_venv dev --editable '.[test,lint]'
}

# Unpack the first release below XENBRIDGE_RELEASE, and install it in
# XENBRIDGE_RELEASE_VENV.
function need_release {
    local commit=ebc3ef8
    need_packages git
    export XENBRIDGE_RELEASE=$CACHE/release-$commit
    if [[ ! -d $XENBRIDGE_RELEASE ]]; then
        mkdir -p "$XENBRIDGE_RELEASE.part"
        git archive "$commit" | tar -xC "$XENBRIDGE_RELEASE.part"
        mv "$XENBRIDGE_RELEASE.part" "$XENBRIDGE_RELEASE"
    fi
    need_venv release "$XENBRIDGE_RELEASE"
    export XENBRIDGE_RELEASE_VENV=$VENV
}

# in_sandbox COMMAND...: run as root in new network, mount and PID namespaces,
# with VENV first on the path.
function in_sandbox {
    PATH=$VENV/bin:$PATH as_root \
        "$VENV/bin/python" -m os_vif_xenbridge.testing.sandbox "$@"
}

function pytest_in_sandbox {
    in_sandbox pytest -p no:cacheprovider "$@"
}
