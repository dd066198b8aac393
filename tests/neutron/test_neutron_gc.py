# SPDX-License-Identifier: Apache-2.0
"""``gc --from-neutron``, behind a proxy that spoils neutron's replies."""

import json
import time

import pytest

from tests.neutron import tenants

GC = ("gc", "--from-neutron", "--min-age", 0, "--remove")


@pytest.fixture
def deleted(net):
    """The one orphan, among ports that must stay."""
    orphan, stopped, unbound, in_use = (net.port() for _ in range(4))
    for port in (orphan, stopped, unbound, in_use):
        port.plug()
    net.start_guest(in_use)
    unbound.update(**{"binding:host_id": None})
    for port in (orphan, in_use):
        tenants.call("DELETE", f"ports/{port.id}")
    time.sleep(1)  # A port's age is kept in whole seconds.
    return orphan


def empty_list(url):
    if url.path.endswith("/ports"):
        return 200, '{"ports": []}'
    return None


def empty_first_page(url):
    if not url.path.endswith("/ports") or "again" in url.query:
        return None
    link = {"rel": "next", "href": f"http://internal/?{url.query}&again=1"}
    return 200, json.dumps({"ports": [], "ports_links": [link]})


def endless_pages(url):
    link = {"rel": "next", "href": "http://internal/?marker=1"}
    page = {"ports": [], "ports_links": [link]}
    return (200, json.dumps(page)) if "/ports" in url.path else None


def nothing_found(url):
    return empty_list(url) or ((404, "") if "/ports" in url.path else None)


def nonsense(url):
    return (200, "{}") if "/ports" in url.path else None


def test_only_neutrons_own_word_removes_a_port(proxy, deleted, xenbridge):
    for proxy.spoil in (endless_pages, nothing_found, nonsense):
        assert "neutron: cannot" in xenbridge.error(*GC, status=3)
    assert len(xenbridge.json("list")) == 4

    for proxy.spoil in (empty_first_page, empty_list):
        assert xenbridge.results(*GC, "--dry-run") == {deleted.id: "orphan"}
    assert xenbridge.results(*GC) == {deleted.id: "removed"}
    assert len(xenbridge.json("list")) == 3


def test_seeing_agents_does_not_prove_seeing_ports(proxy, deleted, xenbridge):
    class OnlyAgentsAreOpen(proxy.RequestHandlerClass):
        def _forward(self, body=None):
            if "/agents" not in self.path:
                del self.headers["X-Auth-Token"]
                self.headers["X-Auth-Token"] = "member"
            return super()._forward(body)

    proxy.RequestHandlerClass = OnlyAgentsAreOpen
    assert "shows no port at all" in xenbridge.error(*GC, status=2)
    assert len(xenbridge.json("list")) == 4
