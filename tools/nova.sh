# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# Sourced by the suites that need nova, which share its virtual environment.
source tools/lib.sh

export OS_NOVA_DISABLE_EVENTLET_PATCHING=1

# need_nova NAME REQUIREMENT...
function need_nova {
    local site
    # Nova's fixtures turn SQLAlchemy 2.1's deprecations into errors.
    need_venv "$@" --editable . ddt fixtures openstack-placement oslotest \
        pytest pytest-timeout 'setuptools>=70' 'SQLAlchemy<2.1' testtools \
        wsgi_intercept
    # The fixtures look for etc/ beside the package, as in nova's own tree.
    site=$(echo "$VENV"/lib/python*/site-packages)
    ln -sfn "$VENV/etc" "$site/etc"
}

# Also fetches what the tests install, since the sandbox reaches no index.
function need_nova34 {
    need_nova nova34 'nova==34.*'
    one_at_a_time nova-downloads download_nova
}

function download_nova {
    local into=$VENV/downloads
    [[ -d $into ]] && return
    say "Downloading nova's wheel and source"
    "$VENV/bin/pip" download -qq --no-deps -d "$into.part" \
        'nova==34.*' pbr setuptools
    "$VENV/bin/pip" download -qq --no-deps -d "$into.part" \
        --no-binary nova 'nova==34.*'
    mv "$into.part" "$into"
}
