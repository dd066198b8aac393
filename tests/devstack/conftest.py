# SPDX-License-Identifier: Apache-2.0
"""A node as stack.sh lays it out, with the plugin cloned and installed.

Set DEVSTACK_DIR to a checkout of devstack to use its function library in
place of the stand-in beside this file.
"""

import os
import pathlib
import subprocess

from oslo_config import cfg
import pytest

from os_vif_xenbridge.conf import opts
from tests.nova import installs

HERE = pathlib.Path(__file__).parent

STOCK_NOVA_CONF = """\
[DEFAULT]
compute_driver = libvirt.LibvirtDriver

[os_vif_ovs]
isolate_vif = False
"""

# As nova-compute would: load the driver, then plug the ports in argv.
NOVA_COMPUTE = """
import sys
import nova.conf, nova.objects, os_vif
from oslo_utils import importutils
from os_vif_xenbridge.testing import ports

nova.conf.CONF(["--config-file", sys.argv[1]])
nova.objects.register_all()
os_vif.initialize()
driver = importutils.import_class(f"nova.virt.{nova.conf.CONF.compute_driver}")
print(driver.__module__)
for number, kind in enumerate(sys.argv[2:], 1):
    ports.port(number, kind).plug()
"""


class Node:
    def __init__(self, dest, etc):
        self.dest = dest
        self.nova_conf = etc / "nova.conf"
        self.nova_cpu_conf = etc / "nova-cpu.conf"
        self.nova_conf.write_text(STOCK_NOVA_CONF)
        self.variables = {
            "PATH": os.environ["PATH"],
            "TMPDIR": os.environ["TMPDIR"],
            "TOP_DIR": os.environ.get("DEVSTACK_DIR", HERE),
            "DEST": dest,
            "ENABLED_SERVICES": "n-api,n-cpu,q-agt",
            "VIRT_DRIVER": "libvirt",
            "NOVA_CONF": self.nova_conf,
            "NOVA_CPU_CONF": self.nova_cpu_conf,
            "NOVA_BIN_DIR": dest / "venv/bin",
            "GLOBAL_VENV": "True",
            "DEVSTACK_VENV": dest / "venv",
            "REQUIREMENTS_DIR": dest / "requirements",
            "PIP_FIND_LINKS": installs.DOWNLOADS,
            "PIP_NO_INDEX": "1",
        }

    def attempt(self, *phases, **variables):
        return subprocess.run(
            ["bash", HERE / "phases.sh", *phases],
            env=self.variables | variables,
            cwd=self.dest,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, *phases, **variables):
        """Return the trace."""
        done = self.attempt(*phases, **variables)
        assert done.returncode == 0, done.stdout
        assert done.stdout.endswith("+ : 'every phase has returned'\n")
        return done.stdout

    def start_nova_compute(self, *kinds):
        """Plug a port of each kind, and return the driver's module."""
        return self.run_python(NOVA_COMPUTE, *kinds)

    def run_python(self, program, *arguments):
        """Run it with nova-compute's file, made as devstack makes it."""
        self.nova_cpu_conf.write_text(self.nova_conf.read_text())
        python = self.dest / "venv/bin/python"
        command = python, "-c", program, self.nova_cpu_conf, *arguments
        return installs.run(*command).strip()

    def options(self):
        conf = cfg.ConfigOpts()
        conf.register_opt(cfg.StrOpt("compute_driver"))
        conf.register_opts(opts.OPTS, opts.GROUP)
        conf(["--config-file", str(self.nova_conf)])
        return conf


def write_script(path, line):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{line}\n")
    path.chmod(0o755)


@pytest.fixture(scope="session")
def dest(tmp_path_factory):
    """$DEST, after the install phase."""
    dest = tmp_path_factory.mktemp("stack")
    installs.copy_source(dest / "os-vif-xenbridge")
    venv = installs.Environment(dest / "venv")
    write_script(venv.bin / "pip", f'exec {venv.python} -m pip "$@"')
    write_script(dest / "requirements/.venv/bin/edit-constraints", "true")
    (dest / "requirements/upper-constraints.txt").touch()
    assert not (venv.bin / "xenbridge").exists()
    Node(dest, tmp_path_factory.mktemp("etc")).run("stack install")
    return dest


@pytest.fixture
def node(dest, tmp_path, network):
    return Node(dest, tmp_path)
