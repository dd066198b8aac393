# SPDX-License-Identifier: Apache-2.0
"""A guest's life with the credential of the manual, behind real keystone."""

import contextlib
import json
import re

import keystoneauth1.exceptions
import openstack
import pytest
import yaml

from os_vif_xenbridge.testing import commands
from tests.neutron import keystone, tenants
from tests.neutron.migration import checks, guests
from tests.support import command, traffic

FILE = "etc/openstack/clouds.yaml"


@pytest.fixture(scope="module")
def api_log(neutron, pairs):
    pairs("")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "*")
        with keystone.running(neutron) as (identity, log):
            identity.add_user("xenbridge", "service")
            identity.add_user("auditor", "reader")
            yield log


def as_user(host, user):
    words = [*host.enter, *keystone.openrc(user), host.xenbridge.argv[-3]]
    return command.Command(None, words)


@pytest.fixture
def equip(api_log):
    """Give a host a credential, in place of the rig's token."""
    with contextlib.ExitStack() as stack:

        def equip(host, *flags):
            stack.callback(restart_daemon, host)
            stack.enter_context(host.without(FILE))
            as_user(host, "xenbridge")("credential", *flags)
            restart_daemon(host)

        yield equip


def restart_daemon(host):
    host.daemon.kill()
    host.daemon.start()


def neutron_row(xenbridge, *flags):
    rows = json.loads(xenbridge.attempt(*flags, "status", "-fjson").stdout)
    (row,) = (row for row in rows if row["part"] == "neutron")
    return f"{row['state']}: {row['detail']}"


def test_attach_migrate_and_detach(net, boot, source, target, equip):
    for host in source, target:
        equip(host)
    file = source.root / FILE
    assert file.stat().st_mode & 0o777 == 0o600
    assert keystone.PASSWORD not in file.read_text()
    assert "File exists" in as_user(source, "xenbridge").error(
        "credential", status=1
    )
    # A named cloud and an openrc in the shell are not mixed.
    assert neutron_row(as_user(source, "auditor"), "--os-cloud=xenbridge") == (
        "ok: this host is xen1, and may change ports"
    )
    guest = boot()
    guest.autostart(source)
    (row,) = source.xenbridge.json(
        *("attach", guest.name, "--network", net.id),
        *("--security-group", "default"),
    )
    source.xenbridge("detach", guest.name, row["port"])
    assert tenants.call("GET", f"ports?id={row['port']}") == []

    with guests.connection(guest, net.peer) as exchange:
        source.xenbridge("migrate", guest.name, target.name)
        exchange()
    checks.assert_at_rest(guest, target, source, net.peer)

    (cloud,) = yaml.safe_load(file.read_text())["clouds"].values()
    stolen = openstack.connect(**cloud)
    assert stolen.network.get("/ports").ok
    assert stolen.network.get("/security-group-rules").status_code == 401
    with pytest.raises(keystoneauth1.exceptions.HttpError):
        stolen.session.get(f"{keystone.URL}/v3/users/{stolen.current_user_id}")


def test_watching_sends_no_write(net, boot, source, target, equip, api_log):
    guest, idle = boot(), guests.Guest([net.unbound_port()])
    equip(target, "--watch-only")
    before = len(api_log.read_text())
    assert neutron_row(target.xenbridge).endswith("xen2, and may only watch")

    assert "may only watch" in guest.migrate_plainly(source, target)
    (row,) = source.xenbridge.json("migrate", guest.name, "xen2", status=1)
    assert (row["result"], "only watch" in row["detail"]) == ("skipped", True)
    traffic.await_ping(net.peer, guest)
    with contextlib.closing(idle):
        assert idle.try_to_start(target) == ""
        commands.wait_until(
            lambda: "not-bound-here" in target.daemon.codes(), "the finding"
        )
        assert "not-bound-here" in target.xenbridge.codes("--from-neutron")
        assert target.xenbridge.json("gc", "--from-neutron") == []
        assert "may only watch" in target.xenbridge.error(
            "attach", idle.name, "--network", net.id, status=3
        )
        target.run("xl", "destroy", idle.name)
    asked = re.findall(r"([A-Z]+) /v2.0/", api_log.read_text()[before:])
    assert set(asked) == {"GET"}


def test_a_reader_gets_no_credential_and_status_says_why(source, api_log):
    reader = as_user(source, "auditor")
    assert "with the role service" in reader.error(
        "credential", "--output", "/run/new.yaml", status=2
    )
    assert not (source.root / "run/new.yaml").exists()
    assert neutron_row(reader).startswith("failed: these credentials cannot")
    with source.without(FILE):
        assert neutron_row(source.xenbridge).startswith(
            "warning: there are no"
        )
