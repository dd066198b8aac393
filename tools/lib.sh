# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# Sourced by the scripts in tools/. Installs what is missing, and says so.

TOP=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CACHE=${XENBRIDGE_CACHE:-$TOP/.cache}
UV=$CACHE/uv/bin/uv
PATH=$PATH:/usr/sbin:/sbin
cd "$TOP" || exit
# The tests start thousands of Pythons.
unset PYTHONDONTWRITEBYTECODE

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

# one_at_a_time LOCK COMMAND...: suites that run side by side share their
# set-up.
function one_at_a_time {
    mkdir -p "$CACHE"
    {
        flock 9
        "${@:2}"
    } 9>"$CACHE/$1.lock"
}

function missing_packages {
    printf '%s\n' "$@" | sort -u | comm -23 - <(installed_packages)
}

function install_missing_packages {
    local missing
    mapfile -t missing < <(missing_packages "$@")
    ((${#missing[@]})) || return 0
    say "Installing ${missing[*]} (their services stay off)"
    as_root "$TOP/tools/install-packages" "${missing[@]}"
}

# need_packages NAME...: install Debian packages, but none of their services.
function need_packages {
    [[ -z $(missing_packages "$@") ]] ||
        one_at_a_time packages install_missing_packages "$@"
}

# What os_vif_xenbridge.testing runs.
function need_rig {
    need_packages ethtool iproute2 iptables iputils-ping openssl \
        openvswitch-switch procps util-linux
}

# Unpack Xen's hotplug scripts below XENBRIDGE_XEN_SCRIPTS. Installing their
# package would change how this host boots.
function need_xen_scripts {
    export XENBRIDGE_XEN_SCRIPTS=$CACHE/xen-scripts
    need_packages xenstore-utils
    one_at_a_time xen-scripts unpack_xen_scripts "$XENBRIDGE_XEN_SCRIPTS"
}

function unpack_xen_scripts {
    [[ -d $1/etc/xen/scripts ]] && return
    say "Unpacking Xen's scripts in ${1#"$TOP"/}"
    mkdir -p "$1"
    (cd "$1" && apt-get download -qq xen-utils-common)
    dpkg-deb --extract "$1"/xen-utils-common_*.deb "$1"
}

# need_venv NAME PIP_ARGUMENT...: set VENV to a virtual environment with these
# installed. It is made again when the arguments change, or the files that
# even an editable install copies.
function need_venv {
    VENV=$CACHE/venv-$1
    one_at_a_time "venv-$1" make_venv "${@:2}"
}

function make_venv {
    local python=${PYTHON:-python3} wanted options=()
    # An editable install has no bytecode, and runs under sudo write none.
    "$python" -m compileall -q os_vif_xenbridge
    wanted=$(echo "$TOP $python $*" | cat - setup.cfg | sha256sum)
    [[ -f $VENV/made-for && $(<"$VENV/made-for") == "$wanted" ]] && return
    one_at_a_time uv install_uv "$python"
    say "Installing $* into ${VENV#"$TOP"/}"
    "$UV" venv --quiet --clear --seed --python "$(command -v "$python")" "$VENV"
    # Root's tests compile the small part of the libraries that they use.
    ((EUID == 0)) || options=(--compile-bytecode)
    if ! "$UV" pip install --python "$VENV" "${options[@]}" "$@" \
        &>"$VENV/pip.log"; then
        cat "$VENV/pip.log" >&2
        return 1
    fi
    echo "$wanted" >"$VENV/made-for"
}

# It makes an environment in a tenth of the CPU time that pip takes.
function install_uv {
    [[ -x $UV ]] && return
    "$1" -c 'import ensurepip' 2>/dev/null || need_packages python3-venv
    "$1" -m venv --clear "$CACHE/uv"
    "$CACHE/uv/bin/pip" install -qq uv
}

function need_dev_venv {
    need_venv dev --editable '.[test,lint]'
}

function need_neutron {
    need_rig
    need_packages mariadb-server-core
    need_xen_scripts
    need_venv neutron --editable '.[neutron,test]' 'neutron~=29.0.0' \
        keystone PyMySQL python-openstackclient werkzeug
}

# Set XENBRIDGE_DOM0S_PYTHON to a Python 3.6, as XCP-ng has. Debian has none.
function need_dom0s_python {
    local python made=$CACHE/python3.6
    for python in python3.6 ~/.pyenv/versions/3.6*/bin/python3.6 \
        "$made/bin/python3.6"; do
        XENBRIDGE_DOM0S_PYTHON=$("$python" -c \
            'import sys; print(sys.executable)' 2>/dev/null) && break
    done
    if [[ -z $XENBRIDGE_DOM0S_PYTHON ]]; then
        say "Installing Python 3.6 with micromamba, since no python3.6 runs"
        micromamba create --quiet -y -p "$made" -c conda-forge python=3.6
        XENBRIDGE_DOM0S_PYTHON=$made/bin/python3.6
    fi
    export XENBRIDGE_DOM0S_PYTHON
}

# Unpack each past release as XENBRIDGE_RELEASES/VERSION, and install it in
# VERSION/venv.
function need_releases {
    local version commit release
    export XENBRIDGE_RELEASES=$CACHE/releases
    need_packages git
    while read -r version commit; do
        release=$XENBRIDGE_RELEASES/$version
        if [[ ! -d $release ]]; then
            mkdir -p "$release.part"
            git archive "$commit" | tar -xC "$release.part"
            mv "$release.part" "$release"
        fi
        need_venv "$version" "$release"
        ln -sfn "$VENV" "$release/venv"
    done < <(grep -v '^#' releasenotes/releases)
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
