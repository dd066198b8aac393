# SPDX-License-Identifier: Apache-2.0
from concurrent import futures
import logging
import threading
import traceback

import pytest

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.conf.settings import XapiAddress
from os_vif_xenbridge.testing import ports
from tests.support.xapi import fake
from tests.support.xapi.database import Refusal

LOGIN = "session.login_with_password"


def test_one_login_serves_every_call_until_closed(xapi, here, running, port):
    here.unplug(port)
    assert xapi.calls.count(LOGIN) == 1
    assert xapi.sessions.having(originator="os-vif-xenbridge")
    here.host.close()
    assert xapi.sessions == {}
    here.plug(port)
    assert xapi.is_connected(running, port)


def test_threads_that_lose_the_session_share_a_new_one(xapi, here, deadline):
    here.backend.probe(deadline)
    xapi.sessions.clear()
    together = threading.Barrier(8)

    def refuse_all_at_once(method, carry_out):
        try:
            return carry_out()
        except Refusal as refusal:
            if refusal.code == "SESSION_INVALID":
                together.wait(60)
            raise

    xapi.intercept = refuse_all_at_once
    with futures.ThreadPoolExecutor(8) as threads:
        list(threads.map(here.backend.probe, [deadline] * 8))
    assert len(xapi.sessions) == 1


def test_sessions_that_never_last(xapi, here, port):
    def evict(method, carry_out):
        xapi.sessions.clear()
        return carry_out()

    xapi.intercept = evict
    with pytest.raises(exceptions.UnavailableError, match="3 new sessions"):
        here.plug(port)


def test_a_new_coordinator_is_followed(xapi, here, there, deadline):
    for coordinator in (here, there, here):
        xapi.coordinator = coordinator.ref
        assert "this host is here " in here.backend.probe(deadline)
        assert "this host is there " in there.backend.probe(deadline)


@pytest.mark.parametrize(
    "options",
    [
        {"xenapi_host": "there"},
        {"xenapi_host": "there", "xenapi_url": "https://127.0.0.1"},
        {"xenapi_host": None, "xenapi_url": "unix:/there"},
    ],
)
def test_ways_to_say_which_member_this_is(xapi, there, options, deadline):
    there.configure(**options)
    assert there.record["uuid"] in there.backend.probe(deadline)
    xapi.sessions.clear()
    assert there.record["uuid"] in there.backend.probe(deadline)


def test_xenapi_host_is_needed_once_a_member_joins(xapi, here, deadline):
    here.configure(xenapi_host=None)
    assert "this host is here " in here.backend.probe(deadline)
    xapi.add_host("newcomer")
    with pytest.raises(exceptions.InvalidOptionError, match="has 2 members"):
        here.backend.probe(deadline)


@pytest.mark.parametrize(
    ("name", "text"), [("twin", "2 members are called"), ("x", "no member")]
)
def test_xenapi_host_must_name_one_member(xapi, here, port, name, text):
    xapi.add_host("twin")
    xapi.add_host("twin")
    here.configure(xenapi_host=name)
    with (
        xapi.unchanged(),
        pytest.raises(exceptions.InvalidOptionError, match=text),
    ):
        here.plug(port)


def test_vm_admin_is_the_least_role(xapi, here, vm, port):
    xapi.add_vif(vm, xapi.add_network(), 0, port.mac)
    xapi.start(vm, here.ref)
    xapi.guests[vm].releases_nics = False
    for role in ("vm-operator", "vm-admin"):
        xapi.users[role] = (fake.PASSWORD, role)
    here.configure(xenapi_username="vm-operator")
    with pytest.raises(exceptions.UnavailableError, match="role vm-admin"):
        here.plug(port)
    here.configure(xenapi_username="vm-admin")
    second = ports.port(2, vm=1)
    here.plug(port, ports.port(mtu=1400), second)
    here.unplug(port, second)
    assert xapi.vifs == {}


@pytest.mark.parametrize("code", ["SESSION_AUTHENTICATION_FAILED", "OTHER"])
def test_a_refusal_that_quotes_the_password(xapi, here, port, code, caplog):
    def quote(method, carry_out):
        raise Refusal(code, f"could not parse {fake.PASSWORD}")

    caplog.set_level(logging.DEBUG)
    xapi.intercept = quote
    with pytest.raises(exceptions.UnavailableError, match=code) as info:
        here.plug(port)
    told = "".join(traceback.format_exception(info.value)) + caplog.text
    assert fake.PASSWORD not in told + repr(info.value.__context__)


@pytest.mark.parametrize(
    ("url", "meaning"),
    [
        ("https://Dom0.example/", "https://dom0.example:443"),
        ("https://[2001:db8::1]:8443", "https://[2001:db8::1]:8443"),
        ("unix:/var/lib/xcp/xapi", "unix:/var/lib/xcp/xapi"),
        ("unix:///run/my_xapi", "unix:/run/my_xapi"),
    ],
)
def test_urls(url, meaning):
    assert str(XapiAddress.parse(url)) == meaning


@pytest.mark.parametrize(
    "url",
    [
        "http://dom0.example",
        "dom0.example",
        "https://",
        "https://dom0.example:0",
        "https://dom0.example:hunter2",
        "https://dom0.example/hunter2",
        "https://dom0.example\r\nX: y",
        "https://root:hunter2@dom0.example",
        "unix:relative",
    ],
)
def test_a_bad_url_is_refused_and_not_quoted(url):
    with pytest.raises(exceptions.InvalidOptionError, match="url") as info:
        XapiAddress.parse(url)
    assert "hunter2" not in str(info.value)


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"xenapi_password": None}, "xenapi_password: must be set"),
        ({"xenapi_insecure": True, "xenapi_ca_file": "ca"}, "xenapi_insecure"),
    ],
)
def test_options_that_cannot_work(here, options, text):
    with pytest.raises(exceptions.InvalidOptionError, match=text):
        here.configure(**options)
