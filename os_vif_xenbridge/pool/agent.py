# SPDX-License-Identifier: Apache-2.0
"""Neutron's OVS agent for one member. It runs on the control machine."""

from __future__ import annotations

from collections.abc import Sequence
import os
import pathlib
import subprocess

from os_vif_xenbridge.model.pool import PhysicalLink

PROGRAM = "neutron-openvswitch-agent"
NEUTRON_FILE = "/etc/neutron/neutron.conf"

# Without minimize_polling = false, the agent adds a Manager to OVSDB, and XAPI
# then resets Open vSwitch at its next start. Sudo would drop OVS_RUNDIR.
_OPTIONS = """\
[DEFAULT]
host = {host}
log_file =
log_dir =
use_stderr = true
default_log_levels = neutron=WARN,os_ken=WARN,oslo=WARN,ovsdbapp=WARN
logging_default_format_string = {prefix} %(message)s
logging_context_format_string = {prefix} %(message)s
logging_exception_prefix = {prefix}
[agent]
extensions = dhcp,qos
minimize_polling = false
polling_interval = 1
root_helper = env
root_helper_daemon =
tunnel_types =
[ovs]
bridge_mappings = {mappings}
datapath_type = {datapath}
integration_bridge = br-int
of_listen_address = 127.0.0.1
of_listen_port = {port}
ovsdb_connection = unix:{directory}/db.sock
qos_meter_bandwidth = true
[securitygroup]
enable_security_group = true
firewall_driver = openvswitch
"""


def start(
    host: str,
    directory: pathlib.Path,
    port: int,
    links: Sequence[PhysicalLink],
    datapath: str,
) -> subprocess.Popen[bytes]:
    """:param directory: has the member's sockets."""
    options = directory / "agent.conf"
    options.write_text(
        _OPTIONS.format(
            host=host,
            prefix=f"agent of {host}: %(levelname)s",
            mappings=",".join(f"{k.physnet}:{k.bridge}" for k in links),
            datapath=datapath,
            port=port,
            directory=directory,
        )
    )
    environment = os.environ | {"OVS_RUNDIR": str(directory)}
    environment.pop("NOTIFY_SOCKET", None)
    return subprocess.Popen(
        [PROGRAM, f"--config-file={NEUTRON_FILE}", f"--config-file={options}"],
        stdin=subprocess.DEVNULL,
        env=environment,
    )
