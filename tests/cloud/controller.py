# SPDX-License-Identifier: Apache-2.0
"""A cloud's control plane, outside the emulator, where it is fast."""

from concurrent import futures
import contextlib
import functools
import io
import json
import multiprocessing
import os
import pathlib
import shutil
import sys

import cliff.command
from keystoneauth1 import identity, session
from openstackclient import shell

from os_vif_xenbridge.neutron import rights
from os_vif_xenbridge.testing import commands
from tests.support import services

ADDRESS = "192.0.2.1"
SERVICE_USER = "xenbridge"
"""It has only the role service."""
# Debian's nova.conf names this region, and the service "neutron".
_REGION = "regionOne"
_ETC = pathlib.Path(__file__).with_name("etc")

_APIS = {
    "keystone": ("keystone.wsgi.api", 5000),
    "glance": ("glance.wsgi.api", 9292),
    "placement": ("placement.wsgi.api", 8778),
    "neutron": ("neutron.wsgi.api", 9696),
    "nova": ("nova.wsgi.osapi_compute", 8774),
}
_WORKERS = {
    "nova-conductor": "Starting conductor node",
    "nova-scheduler": "Starting scheduler node",
    "neutron-rpc-server": "AMQP RPC server starting",
}
_CATALOG = {
    "image": ("glance", ":9292"),
    "placement": ("placement", ":8778"),
    "network": ("neutron", ":9696"),
    "compute": ("nova", ":8774/v2.1"),
}
_PASSWORD_LOGIN = {
    "auth_url": f"http://{ADDRESS}:5000",
    "username": "admin",
    "password": "secret",
    "project_name": "admin",
    "user_domain_id": "default",
    "project_domain_id": "default",
}
_CREDENTIALS = {"auth_type": "password", **_PASSWORD_LOGIN}
LOGIN = {f"OS_{key.upper()}": text for key, text in _CREDENTIALS.items()}


def configuration(*names, user="admin", **values):
    """Join files of etc/, and fill in what they leave open."""
    credentials = "\n".join(f"{k} = {v}" for k, v in _login_of(user).items())
    text = "".join((_ETC / f"{name}.conf").read_text() for name in names)
    return text.format(credentials=credentials, **values)


def _login_of(user):
    project = "admin" if user == "admin" else "service"
    return _CREDENTIALS | {"username": user, "project_name": project}


def openrc(user):
    login = _login_of(user).items()
    return "".join(f"export OS_{key.upper()}={text}\n" for key, text in login)


def clouds_yaml():
    return json.dumps({"clouds": {"cloud": {"auth": _PASSWORD_LOGIN}}})


def openstack(*arguments):
    """Run the client, and return what it printed.

    In a fork of this process, since the client takes seconds to load.
    """
    # Cliff keeps this list, which takes each new fork seconds to make.
    cliff.command._get_distributions_by_modules()
    fork = multiprocessing.get_context("fork")
    with futures.ProcessPoolExecutor(1, fork) as pool:
        status, printed, errors = pool.submit(_client, arguments).result()
    if status:
        raise commands.RigError(f"openstack {arguments}: {errors}")
    return printed


def _client(arguments):
    os.environ.clear()
    os.environ.update(LOGIN)
    sys.stdout, sys.stderr = io.StringIO(), io.StringIO()
    try:
        status = shell.main(list(map(str, arguments)))
    except SystemExit as end:
        status = end.code
    return status, sys.stdout.getvalue(), sys.stderr.getvalue()


def ask(*arguments):
    return json.loads(openstack(*arguments, "--format", "json"))


@functools.cache
def _session():
    keystone = session.Session(identity.Password(**_PASSWORD_LOGIN))
    keystone.session.trust_env = False
    return keystone


def get(service, path, **options):
    """Read from an API directly, which is cheap enough for polling."""
    _, tail = _CATALOG[service]
    url = f"http://{ADDRESS}{tail}{path}"
    return _session().get(url, raise_exc=False, **options).json()


class Controller:
    """Keeps its state in `directory`, and its logs in `logs`."""

    def __init__(self, directory, logs):
        self._directory = directory
        self._logs = logs
        # Nova's API looks for it beside nova.conf.
        shutil.copy(f"{sys.prefix}/etc/nova/api-paste.ini", directory)
        (directory / "neutron.yaml").write_text(rights.policy(is_pool=False))
        rpc = os.environ.get("XENBRIDGE_COMPUTE_RPC")
        for project in _APIS:
            self._config(project).write_text(
                configuration(
                    "common",
                    project,
                    directory=directory,
                    prefix=sys.prefix,
                    rpc_pin=f"compute = {rpc}" if rpc else "",
                )
            )

    @contextlib.contextmanager
    def running(self):
        with contextlib.ExitStack() as stack:
            start = stack.enter_context
            start(
                services.database_and_broker(
                    self._directory, *_APIS, "nova_api", "nova_cell0"
                )
            )
            self._make_schemas()
            self._await_api("keystone", start(self._api("keystone")))
            self._make_catalog()
            apis = {
                project: start(self._api(project))
                for project in _APIS
                if project != "keystone"
            }
            for project, api in apis.items():
                self._await_api(project, api)
            self._start_workers(start)
            yield self

    def discover_hosts(self):
        self._manage("nova", "cell_v2", "discover_hosts")

    def _start_workers(self, start):
        workers = [
            start(self._service(program.partition("-")[0], program))
            for program in _WORKERS
        ]
        for worker in workers:
            worker.await_log(_WORKERS[worker.name])

    def _make_schemas(self):
        neutron = self._service(
            "neutron", "neutron-db-manage", "upgrade", "heads"
        )
        with futures.ThreadPoolExecutor() as pool:
            meanwhile = pool.submit(neutron.run)
            self._make_other_schemas()
            meanwhile.result()

    def _make_other_schemas(self):
        self._manage("keystone", "db_sync")
        self._manage(
            *("keystone", "fernet_setup"),
            *("--keystone-user=root", "--keystone-group=root"),
        )
        self._manage(
            *("keystone", "bootstrap", "--bootstrap-password=secret"),
            f"--bootstrap-region-id={_REGION}",
            f"--bootstrap-public-url=http://{ADDRESS}:5000",
            f"--bootstrap-internal-url=http://{ADDRESS}:5000",
        )
        self._manage("glance", "db_sync")
        self._manage("placement", "db", "sync")
        self._manage("nova", "api_db", "sync")
        self._manage("nova", "cell_v2", "map_cell0")
        self._manage("nova", "cell_v2", "create_cell")
        self._manage("nova", "db", "sync")

    def _make_catalog(self):
        for kind, (project, tail) in _CATALOG.items():
            openstack("service", "create", "--name", project, kind)
            url = f"http://{ADDRESS}{tail}"
            region = f"--region={_REGION}"
            openstack("endpoint", "create", region, kind, "public", url)
        # Nova and neutron call each other as this same user.
        openstack("role", "add", "--user=admin", "--project=admin", "service")
        openstack("project", "create", "service")
        openstack("user", "create", "--password=secret", SERVICE_USER)
        user = f"--user={SERVICE_USER}"
        openstack("role", "add", user, "--project=service", "service")

    def _config(self, project):
        name = "glance-api" if project == "glance" else project
        return self._directory / f"{name}.conf"

    def _manage(self, project, *arguments):
        self._service(project, f"{project}-manage", *arguments).run()

    def _service(self, project, program, *arguments):
        config = f"--config-file={self._config(project)}"
        return self._logged(program, [program, config, *arguments])

    def _api(self, project):
        environment = {f"OS_{project.upper()}_CONFIG_DIR": self._directory}
        if project == "neutron":
            environment["OS_NEUTRON_CONFIG_FILES"] = "neutron.conf"
        words = services.wsgi_command(*_APIS[project])
        return self._logged(f"{project}-api", words, **environment)

    def _logged(self, name, command, **environment):
        service = services.Service(
            name, self._directory, command, no_proxy="*", **environment
        )
        service.log = self._logs / service.log.name
        return service

    @staticmethod
    def _await_api(project, api):
        api.wait_for(lambda: services.is_listening(_APIS[project][1]))
