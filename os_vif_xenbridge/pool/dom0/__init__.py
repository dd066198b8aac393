# SPDX-License-Identifier: Apache-2.0
"""What runs in a member's dom0, and the scripts that put it there."""

from __future__ import annotations

from importlib import resources
import shlex

DAEMON_SOCKET = "/run/xenbridge-daemon.sock"
"""The hook asks the daemon there."""

_SERVICE = "xenbridge-keeper.service"
_PROGRAMS = "/usr/local/lib/xenbridge"
_FILES = {
    "keeper.py": (f"{_PROGRAMS}/keeper.py", "644"),
    "ask.py": (f"{_PROGRAMS}/ask.py", "644"),
    _SERVICE: (f"/etc/systemd/system/{_SERVICE}", "644"),
    "vm-pre-migrate": ("/etc/xapi.d/vm-pre-migrate/xenbridge", "755"),
}
# XAPI runs every file in the hook's directory, so a draft must be elsewhere.
_PUT = """\
changed=
put() {
    draft=/etc/xenbridge-draft.$$
    printf %s "$3" >$draft
    chmod "$2" $draft
    cmp -s $draft "$1" || changed=yes
    mkdir -p "${1%/*}"
    mv -f $draft "$1"
}
"""
_START = f"""\
if [ "$changed" ]; then
    systemctl daemon-reload
    systemctl --quiet enable {_SERVICE}
    systemctl restart {_SERVICE}
fi </dev/null
systemctl start {_SERVICE} </dev/null
"""
_KEYS = "~/.ssh/authorized_keys"
_FORGET_KEY = f"sed -i '/ xenbridge-pool$/d' {_KEYS}"

KEEPERS_STATE = f"systemctl is-active {_SERVICE} </dev/null || true"

REMOVE = f"""\
systemctl --quiet disable --now {_SERVICE} </dev/null || true
rm -rf {" ".join(path for path, _ in _FILES.values())} {_PROGRAMS}
rm -f /run/xenbridge-*
for bridge in $(ovs-vsctl --bare --columns=name find Bridge \\
    external_ids:xenbridge-member=true); do
    ovs-vsctl del-br "$bridge"
done
for port in $(ovs-vsctl --bare --columns=name list Port | grep '^xbp[0-9]'); do
    ovs-vsctl del-port "$port"
done
{_FORGET_KEY}
"""


def install() -> str:
    """Return a script that installs or upgrades the keeper and the hook."""
    here = resources.files(__name__)
    puts = (
        shlex.join(["put", path, mode, (here / name).read_text()])
        for name, (path, mode) in _FILES.items()
    )
    return "\n".join([_PUT, *puts, _START])


def authorize(public_key: str) -> str:
    """Return a script that lets in this control machine, and no other."""
    line = shlex.quote(f"{public_key} xenbridge-pool")
    return (
        f"umask 077; mkdir -p ~/.ssh; touch {_KEYS}; {_FORGET_KEY}\n"
        f'[ -z "$(tail -c 1 {_KEYS})" ] || echo >>{_KEYS}\n'
        f"echo {line} >>{_KEYS}"
    )
