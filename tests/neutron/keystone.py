# SPDX-License-Identifier: Apache-2.0
"""Real keystone, and a second API server of neutron that asks it."""

import contextlib

from keystoneauth1 import identity, session
import pymysql

from tests.neutron.deployment import CONTROLLER
from tests.support import services

URL = f"http://{CONTROLLER}:5000"
PASSWORD = "hunter2"

_PORT = 9697
_OPTIONS = """
[database]
connection = mysql+pymysql://root@127.0.0.1/keystone
[identity]
password_hash_rounds = 4
[fernet_tokens]
key_repository = fernet
[fernet_receipts]
key_repository = fernet
[credential]
key_repository = fernet
"""


def login(user):
    return {
        "auth_url": URL,
        "username": user,
        "password": PASSWORD,
        "project_name": "admin",
        "user_domain_id": "default",
        "project_domain_id": "default",
    }


def openrc(user):
    return [f"OS_{key.upper()}={text}" for key, text in login(user).items()]


class Keystone:
    def __init__(self):
        self._admin = session.Session(identity.Password(**login("admin")))
        self._admin.session.trust_env = False

    def create(self, kind, **fields):
        reply = self._admin.post(f"{URL}/v3/{kind}s", json={kind: fields})
        return reply.json()[kind]["id"]

    def add_user(self, name, role):
        user = self.create("user", name=name, password=PASSWORD)
        (found,) = self._admin.get(f"{URL}/v3/roles?name={role}").json()[
            "roles"
        ]
        project = f"{URL}/v3/projects/{self._admin.get_project_id()}"
        self._admin.put(f"{project}/users/{user}/roles/{found['id']}")


@contextlib.contextmanager
def running(neutron):
    """Yield it, and the log of that API server."""
    directory = neutron.directory
    (directory / "keystone.conf").write_text(_OPTIONS)
    (directory / "authtoken.conf").write_text(
        "[DEFAULT]\nauth_strategy = keystone\n[keystone_authtoken]\n"
        "service_type = network\nauth_type = password\n"
        + "".join(f"{key} = {text}\n" for key, text in login("admin").items())
    )
    api = neutron.api_server("guarded", _PORT, "--config-file=authtoken.conf")
    command = services.wsgi_command("keystone.wsgi.api", 5000)
    server = services.Service(
        "keystone", directory, command, OS_KEYSTONE_CONFIG_DIR=directory
    )
    with api:
        _bootstrap(directory)
        with server:
            server.wait_for(lambda: services.is_listening(5000))
            keystone = Keystone()
            keystone.create(
                "endpoint",
                interface="public",
                service_id=keystone.create("service", type="network"),
                url=f"http://{CONTROLLER}:{_PORT}",
            )
            api.wait_for(lambda: services.is_listening(_PORT))
            yield keystone, api.log


def _bootstrap(directory):
    with pymysql.connect(host="127.0.0.1", user="root") as database:
        database.query("CREATE DATABASE keystone")
    for words in (
        "db_sync",
        "fernet_setup --keystone-user=root --keystone-group=root",
        f"bootstrap --bootstrap-password={PASSWORD} "
        f"--bootstrap-public-url={URL} --bootstrap-internal-url={URL}",
    ):
        manage = ["keystone-manage", "--config-file=keystone.conf"]
        services.Service("manage", directory, manage + words.split()).run()
