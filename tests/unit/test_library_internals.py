# SPDX-License-Identifier: Apache-2.0
"""The libraries' private names on which we rely, one test for each."""

import inspect
import re

from oslo_privsep import comm, daemon
from ovs.db import idl, schema
from ovsdbapp.backend.ovs_idl import connection, idlutils, transaction
import pytest
import XenAPI

from os_vif_xenbridge.ovs.ovsdb import channel

SCHEMA = {
    "name": "Open_vSwitch",
    "version": "1.0.0",
    "tables": {"Bridge": {"columns": {"name": {"type": "string"}}}},
}


def an_idl():
    helper = idlutils.create_schema_helper(SCHEMA)
    helper.register_all()
    return connection.OvsdbIdl("unix:unused", helper, leader_only=False)


def a_row():
    table = schema.DbSchema.from_json(SCHEMA).tables["Bridge"]
    return idl.Row(None, table, None, {})


def a_session():
    return XenAPI.Session("http://localhost/")


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (an_idl, "_session"),
        (an_idl, "change_seqno"),
        (a_row, "_data"),
        (a_row, "_table"),
        (a_session, "last_login_method"),
        (a_session, "last_login_params"),
        (a_session, "transport"),
    ],
)
def test_attribute_that_we_read_or_replace(make, name):
    # Each of these classes answers for any name through __getattr__.
    assert name in vars(make())


@pytest.mark.parametrize(
    ("owner", "name", "caller"),
    [
        (connection.OvsdbIdl, "restart_fsm", idl.Idl),
        (connection.OvsdbIdl, "cooperative_yield", idl.Idl),
        (connection.OvsdbIdl, "notify", idl.Idl),
        (transaction.Transaction, "pre_commit", transaction.Transaction),
        (transaction.Transaction, "timeout_exceeded", transaction.Transaction),
        (daemon.RootwrapClientChannel, "_reader_main", comm.ClientChannel),
        (XenAPI.Session, "_get_api_version", XenAPI.Session),
    ],
)
def test_method_that_we_override_or_call_is_still_in_use(owner, name, caller):
    assert callable(getattr(owner, name))
    assert f".{name}" in inspect.getsource(caller)


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (comm.ClientChannel, "running"),
        (comm.ClientChannel, "lock"),
        (comm.ClientChannel, "writer"),
        (comm.Serializer, "writesock"),
    ],
)
def test_privseps_channel_keeps_its_state_where_we_look(owner, name):
    assert f"self.{name} =" in inspect.getsource(owner)


@pytest.mark.parametrize(
    "name",
    sorted(set(re.findall(r"\._session\.(\w+)", inspect.getsource(idl)))),
)
def test_our_channel_has_what_the_idl_asks_of_its_session(name):
    # The IDL uses these only with a clustered database's leader.
    unused = ("get_num_of_remotes",)
    assert hasattr(channel.Channel, name) or name in unused
