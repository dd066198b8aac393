# shellcheck shell=bash
#
# Sourced by the suites that need a Debian root of their own.
source tools/lib.sh

DEBIAN=$CACHE/debian

# unless_built PATH INPUTS COMMAND...: run it if INPUTS, a text, has changed.
function unless_built {
    local stamp=$1.made-for wanted
    wanted=$(sha256sum <<<"$2")
    [[ -f $stamp && $(<"$stamp") == "$wanted" ]] && return
    need_packages debian-archive-keyring e2fsprogs mmdebstrap
    say "Building ${1#"$TOP"/}"
    as_root rm -rf --one-file-system "$stamp" "$1"
    mkdir -p "$(dirname "$1")"
    "${@:3}"
    echo "$wanted" >"$stamp"
}

function make_debian_root {
    as_root mmdebstrap --quiet --variant=apt --include=lintian,systemd \
        --dpkgopt=force-unsafe-io --skip=cleanup/apt/lists \
        --aptopt='APT::Install-Recommends "false"' \
        --aptopt='Acquire::Check-Valid-Until "false"' \
        trixie "$DEBIAN/root"
    # No service may start there.
    printf '#!/bin/sh\nexit 101\n' |
        as_root install /dev/stdin "$DEBIAN/root/usr/sbin/policy-rc.d"
}

# in_debian SCRIPT: run it in /srv of the Debian 13 root. Print only a failure.
function in_debian {
    as_root env -i PATH=/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive \
        "http_proxy=${http_proxy-}" \
        unshare --pid --fork --kill-child --root="$DEBIAN/root" --wd=/srv \
        --mount-proc bash -ec "$1" &>"$DEBIAN/log" || {
        tail -n 60 "$DEBIAN/log" >&2
        return 1
    }
}

# Build our packages as the manual says, and leave them in XENBRIDGE_DEBS.
function need_debs {
    unless_built "$DEBIAN/root" "$(declare -f make_debian_root)" \
        make_debian_root
    say "Building the packages on Debian 13"
    in_debian 'rm -rf clone && mkdir clone'
    git ls-files -z | tar --null -cT - | as_root tar -xC "$DEBIAN/root/srv/clone"
    in_debian clone/tools/build-debs
    export XENBRIDGE_DEBS=$DEBIAN/root/srv/clone/dist
}
