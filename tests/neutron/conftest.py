# SPDX-License-Identifier: Apache-2.0
"""One neutron for the whole suite, and a new network for each test."""

import contextlib
import os

import pytest

from tests.neutron import deployment, tenants
from tests.neutron import proxy as proxies
from tests.support import command, services

# These restart the agent with other options. Going last saves changing back.
_RECONFIGURING = (
    "test_migrate_hybrid",
    "test_neutron_bandwidth",
    "test_neutron_dhcp",
    "test_neutron_hybrid",
)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.stem in _RECONFIGURING)
    # Whichever test is first waits for neutron to start.
    for item in items:
        item.add_marker(pytest.mark.timeout(900))


@pytest.fixture(scope="session")
def neutron(tmp_path_factory):
    directory = tmp_path_factory.mktemp("neutron")
    is_ovn = os.environ.get("XENBRIDGE_ML2") == "ovn"
    kind = deployment.WithOvn if is_ovn else deployment.WithAgent
    with kind(directory).running() as running:
        yield running


@pytest.fixture(scope="session")
def security_group(neutron):
    return tenants.security_group()


@pytest.fixture
def agent_options():
    """What the agent reads on top of neutron.conf. Modules override it."""
    return ""


@pytest.fixture
def ovs(neutron, agent_options):
    """Neutron's switch, which the `plugin` fixture then uses."""
    neutron.configure_agent(agent_options)
    yield neutron.ovs
    # pytest shows this if the test has failed.
    print(services.tail(neutron.agent.log))


@pytest.fixture
def xenbridge(ovs, tmp_path, monkeypatch):
    """The operator's command, with an admin's credentials."""
    monkeypatch.setenv("OS_AUTH_TYPE", "admin_token")
    monkeypatch.setenv("OS_TOKEN", "admin")
    monkeypatch.setenv("OS_ENDPOINT", "http://127.0.0.1:9696")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    made = command.Command(tmp_path / "xenbridge.conf")
    made.configure("[DEFAULT]\nhost = dom0\n", ovsdb_connection=ovs.connection)
    yield made
    made("unplug", "--all", "--force")


@pytest.fixture
def proxy(xenbridge, monkeypatch):
    """The command reaches neutron through this."""
    with proxies.running() as made:
        monkeypatch.setenv(
            "OS_ENDPOINT", f"http://127.0.0.1:{made.server_port}"
        )
        yield made


@pytest.fixture
def make_network(ovs, plugin, security_group):
    with contextlib.ExitStack() as stack:
        yield lambda **fields: stack.enter_context(
            contextlib.closing(tenants.Network(ovs, security_group, **fields))
        )


@pytest.fixture
def net(make_network):
    return make_network()
