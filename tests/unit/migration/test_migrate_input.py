# SPDX-License-Identifier: Apache-2.0
"""What ``xenbridge migrate`` accepts from people, xl and the other host."""

import json
import os

import pytest

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.migration import departure, files, link
from os_vif_xenbridge.reconcile import notes
from os_vif_xenbridge.reconcile.wanted import PlugRequest
from os_vif_xenbridge.xen import domains, xenstore

A, B, C = (f"{n * 8}-0000-4000-8000-000000000000" for n in "abc")
XL_LIST = f"""\
Name                                        ID   Mem VCPUs\tState\tTime(s)   UUID
Domain-0                                     0   512    12     r-----  9268651.1 {"0" * 8}{A[8:]}        -                -
my 2 web                                     7  8192     6     -b----      65.3 {A}        -                -
7                                           12   256     1     --p---       0.0 {B}        -                -
db--migratedaway                            13   256     1     ---ss-       3.0 {C}        2                -
Xenstore                                     1    31     1     -b----       0.4 {"1" * 8}{A[8:]}        -                -
(null)                                       5     0     1     --p--d       9.0 {A}        -                -
"""  # noqa: E501


@pytest.fixture
def xl(tmp_path, monkeypatch):
    program = tmp_path / "xl"
    program.write_text(f"#!/bin/sh\ncat <<'END'\n{XL_LIST}END\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(notes, "_TOP", tmp_path / "notes")
    keys = {"/tool/xenstored/domid": "1"}
    monkeypatch.setattr(xenstore, "read", lambda path, _: keys.get(path))
    return program


def test_only_a_domain_that_is_not_held_runs(xl):
    found = [(d.guest, d.domid, d.is_running) for d in domains.guests()]
    assert found == [
        ("my 2 web", 7, True),
        ("7", 12, False),
        ("db", 13, False),
    ]


def test_neither_of_two_guests_with_one_uuid_moves(xl):
    clone = f"clone 20 256 1 -b---- 1.0 {A} - -"
    xl.write_text(xl.read_text().replace("END\n", f"{clone}\nEND\n"))
    mover = departure.Mover(None, None, ["xen2"], dry_run=True)
    for name in ("clone", "my 2 web"):
        ((guest, result, why),) = mover.move_all(departure.choose(name))
        assert (guest, result) == (name, "skipped")
        assert "have the same UUID" in why


def test_a_word_means_one_guest(xl):
    for word in ("my 2 web", A.upper()):
        assert [guest.uuid for guest in departure.choose(word)] == [A]
    with pytest.raises(exceptions.UsageError, match=f"{A} and {B}"):
        departure.choose("7")
    with pytest.raises(exceptions.UsageError, match="no guest"):
        departure.choose("0")


@pytest.mark.parametrize(
    "host",
    ["", "-oProxyCommand=x", "a b", "a;b", "$(a)", "-u@a", "a/b", "a\n"],
)
def test_a_host_that_a_shell_would_read_is_refused(host):
    domain = domains.Domain(7, "web", A, "r-----")
    with pytest.raises(exceptions.UsageError, match="not a host"):
        domains.migration_commands(domain, host)


@pytest.mark.parametrize(
    "host", ["xen-2.example", "root@192.0.2.1", "fd00::2"]
)
def test_xl_gets_the_domid(host):
    domain = domains.Domain(7, "-web", A, "r-----")
    assert domains.migration_commands(domain, host)[0][-2:] == ["7", host]


def test_a_request_arrives_unchanged():
    nic = PlugRequest(port_id=B, mac="fa:16:3e:00:00:01", name="a\n'b")
    file = files.XlFile("/etc/xen/a.cfg", "# \udce9\r\n", 0o600, True)
    request = link.Request("receive", A, "a\n'b", True, [nic], 256, file)
    assert bytes(request).count(b"\n") == 1
    assert link.Request.parse(bytes(request)) == request


@pytest.mark.parametrize(
    "change", [{"format": 3}, {"uuid": "../x"}, {"verb": "x"}, {"nics": [{}]}]
)
def test_a_bad_request_is_refused(change):
    fields = json.loads(bytes(link.Request("check", A, "web"))) | change
    with pytest.raises(exceptions.UsageError, match="not valid"):
        link.Request.parse(json.dumps(fields).encode())
