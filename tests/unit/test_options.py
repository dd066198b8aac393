# SPDX-License-Identifier: Apache-2.0
"""Options, and how the plugin sits in os-vif."""

import pathlib
import re
import subprocess
import sys
import traceback

import os_vif
from oslo_config import cfg
import pytest

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.conf import opts
from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.testing import certificates, ports

TOP = pathlib.Path(__file__).parents[2]


def read(tmp_path, line):
    path = tmp_path / "nova.conf"
    path.write_text(f"[{opts.GROUP}]\n{line}\n")
    conf = cfg.ConfigOpts()
    conf.register_opts(opts.OPTS, opts.GROUP)
    conf(["--config-file", str(path)])
    return Settings.read(conf[opts.GROUP])


@pytest.mark.parametrize(
    "line",
    [
        "timeout = soon",
        "timeout = 0",
        "timeout = nan",
        "timeout =",
        "timeout = $timeout",
        "isolate_vif = perhaps",
        "link_type = cable",
        "network_device_mtu = 1",
        "replug_holdoff = 16",
        "replug_holdoff = nan",
        "ovsdb_connection = 127.0.0.1:6640",
        "ovsdb_connection = tcp:127.0.0.1",
        "ovsdb_connection = tcp:127.0.0.1:99999",
        "ovsdb_connection = tcp:a..b:6640",
        "ovsdb_connection = unix:db.sock",
        "ovsdb_connection =",
    ],
)
def test_a_bad_option_names_itself(tmp_path, line):
    name = line.split()[0]
    with pytest.raises(exceptions.InvalidOptionError, match=rf"\] {name}: "):
        read(tmp_path, line)


@pytest.mark.parametrize("content", [None, "", "not PEM"])
@pytest.mark.parametrize(
    "option",
    ["ovsdb_ca_file", "ovsdb_cert_file", "ovsdb_key_file", "xenapi_ca_file"],
)
def test_a_bad_tls_file_is_refused_before_any_connection(
    tmp_path, option, content
):
    authority = certificates.Authority(tmp_path)
    cert, key = authority.issue("client")
    options = {
        "ovsdb_connection": "ssl:192.0.2.1:6640",
        "ovsdb_ca_file": authority.ca_file,
        "ovsdb_cert_file": cert,
        "ovsdb_key_file": key,
        "xenapi_url": "https://192.0.2.1",
        "xenapi_password": "x",
        "xenapi_ca_file": authority.ca_file,
    }
    lines = [f"{name} = {value}" for name, value in options.items()]
    assert read(tmp_path, "\n".join(lines)).is_remote

    bad = tmp_path / "bad.pem"
    if content is not None:
        bad.write_text(content)
    with pytest.raises(exceptions.InvalidOptionError, match=f"{option}.*bad"):
        read(tmp_path, "\n".join([*lines, f"{option} = {bad}"]))


@pytest.mark.parametrize(
    "connection", ["unix:/run/db.sock", "tcp:[::1]:6640", "tcp:dom0.lan:6640"]
)
def test_good_connections(tmp_path, connection):
    settings = read(tmp_path, f"ovsdb_connection = {connection}")
    assert settings.ovsdb_connection == connection


def test_the_password_is_in_no_error_or_repr(tmp_path):
    tail = "hunter2"
    with pytest.raises(exceptions.InvalidOptionError, match=r"\$\$") as info:
        read(tmp_path, f"xenapi_password = pa${tail}")
    assert tail not in "".join(traceback.format_exception(info.value))
    settings = read(tmp_path, f"xenapi_password = pa$${tail}")
    assert settings.xenapi_password == f"pa${tail}"
    assert tail not in repr(settings)


def test_a_bad_option_keeps_no_plugin_from_loading(load_plugin):
    load_plugin(ovsdb_connection="nonsense")
    info = os_vif.host_info()
    assert info.has_plugin("ovs")
    ours = info.get_plugin("xenbridge")
    for kind in ("VIFOpenVSwitch", "VIFBridge"):
        assert ours.get_vif(kind).get_common_version() == "1.0"
        (profile,) = ours.get_vif(kind).supported_port_profiles
        assert profile.get_common_version() >= "1.0"
    with pytest.raises(os_vif.exception.PlugException, match="ovsdb_conn"):
        ports.port().plug()


def test_loading_opens_no_socket_and_starts_nothing():
    script = """
import sys, threading
import os_vif.objects.vif
events = []
sys.addaudithook(lambda name, _: events.append(name))
from os_vif_xenbridge import plugin
plugin.XenBridgePlugin.load("xenbridge").describe()
acts = {"socket.connect", "socket.bind", "subprocess.Popen", "os.fork"}
print(acts & set(events), threading.active_count())
"""
    command = [sys.executable, "-Wignore", "-c", script]
    assert subprocess.check_output(command, text=True) == "set() 1\n"


def test_the_sample_config_and_the_manual_hold_every_option(tmp_path):
    sample = tmp_path / "sample.conf"
    generator = [sys.executable, "-Wignore", "-m", "oslo_config.generator"]
    generator += ["--config-file", TOP / "etc/oslo-config-generator.conf"]
    subprocess.check_call([*generator, "--output-file", sample])
    ours = sample.read_text().partition(f"[{opts.PRIVSEP_GROUP}]")[0]
    manual = (TOP / "docs/options.md").read_text()
    names = {opt.name for opt in opts.OPTS}
    assert set(re.findall(r"^#(\w+) =", ours, re.M)) == names
    assert set(re.findall(r"^\| `(\w+)`", manual, re.M)) >= names
