# SPDX-License-Identifier: Apache-2.0
import json

import pytest

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.cli import port_list

A = "0a1b2c3d-0000-4000-8000-00000000000a"
B = "0a1b2c3d-0000-4000-8000-00000000000b"
SUBNET = "5b5b5b5b-0000-4000-8000-000000000000"
ADDRESS = f"ip_address='10.0.0.1', subnet_id='{SUBNET}'"
RULE = "+----+------+--------------------+"

READABLE = {
    "value": f"{A}\n{B}\n",
    "value, all columns": f"{A} web [{{{ADDRESS}}}] ACTIVE\n{B}  [] DOWN\n",
    "value, a port called id": f"{A} a,id,b\n{B} id\n",
    "typed": f"# kept\n\n  {A.upper()}\r\n{B}",
    "csv": f'"Name","ID","IPs"\n"a,\nb","{A}","{ADDRESS}"\n"","{B}",""\n',
    "csv, one column": f'"ID"\n"{A}"\n"{B}"\n',
    "csv, from a spreadsheet": f"Name;ID\r\nweb;{A}\r\n;\r\n;{B}\r\n",
    "table": (
        f"{RULE}\n| ID | Name | Fixed IP Addresses |\n{RULE}\n"
        f'| {A} | "web | {ADDRESS} |\n|  |  | {ADDRESS} |\n'
        f"| {B} |  |  |\n{RULE}\n"
    ),
    "json": json.dumps([{"ID": A, "Name": SUBNET}, {"ID": B}]),
    "json, from the API": json.dumps({"ports": [{"id": A}, {"id": B}]}),
    "json, bare ids": json.dumps([A, B]),
}

UNREADABLE = {
    f"{RULE}\n| ID |\n{RULE}\n| {A} |\n": "cut short",
    f"Ports\r\n{RULE}\r\n| ID |\r\n{RULE}\r\n| {A} |": "cut short",
    json.dumps(
        {"ports": [{"id": A}], "ports_links": [{"rel": "next"}]}
    ): "one page",
    "": "names no port",
    "[]": "names no port",
    '"ID","Name"\n': "names no port",
    f"{A}\n{B[:20]}": "line 2",
    f'"ID"\n"{A}"\n"{B[:20]}': "unexpected end",
    f'[{{"ID": "{A}"}}, {{"ID"': "not whole JSON",
    f'{{"id": "{A}"}}': "not a list of ports",
    f'[{{"Name": "{A}"}}]': "item 1 has no ID",
    f'"Name","IPs"\n"web","{SUBNET}"\n': "line 1",
    f"Name,ID\nweb,{A}\nweb,\n": "line 3",
    f"| ID |\n| {A[:18]} |\n| {A[18:]} |\n": "line 2",
    "Missing value auth-url required for auth plugin password": "line 1",
}


def read(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "ports"
    path.write_bytes(text.encode(encoding))
    return port_list.read(str(path)).ids


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", READABLE)
def test_every_form_gives_the_port_ids_alone(tmp_path, form, encoding):
    assert read(tmp_path, READABLE[form], encoding) == {A, B}


@pytest.mark.parametrize(("text", "cause"), UNREADABLE.items())
def test_a_list_that_may_lack_a_port_is_refused(tmp_path, text, cause):
    with pytest.raises(exceptions.UsageError, match=cause):
        read(tmp_path, text)
