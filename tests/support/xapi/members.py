# SPDX-License-Identifier: Apache-2.0
"""A member of the fake pool with its control machine, as the manual sets up.

Dom0 is a namespace with Open vSwitch and sshd. The control machines share the
rig's network, so each gets its own TCP ports and paths.
"""

import contextlib
import pathlib
import re
import shlex

from os_vif_xenbridge.testing import commands, loading, namespaces, openvswitch
from tests.support import command, daemon, services
from tests.support.xapi import dom0, fake

PAGE = pathlib.Path(__file__).parents[3] / "docs/xcp-ng.md"
_AGENT = "/etc/neutron/plugins/ml2/openvswitch_agent.ini"
_UNIT = "/etc/systemd/system/dom0-link.service"
_CONFIG = "/etc/xenbridge/xenbridge.conf"


def page_file(path):
    (text,) = re.findall(rf"(?ms)^# {path}\n(.*?)^```", PAGE.read_text())
    return text


class Member:
    def __init__(self, xapi, number, directory):
        self.name = f"xcp{number}"
        self.directory = directory / self.name
        self.directory.mkdir()
        self.ovs = openvswitch.OpenVSwitch(namespace=namespaces.Namespace())
        self.dom0 = dom0.Dom0(self.ovs)
        self.ref = xapi.add_host(self.name, self.dom0)
        self.cable = f"{self.name}-eth1"
        self.xenbridge = command.Command(self.directory / "xenbridge.conf")
        self._ovsdb, self._openflow = 16640 + number, 16630 + number

    @contextlib.contextmanager
    def running(self, neutron_files, xapi_options):
        self._agent = self._make_agent(neutron_files)
        self._link = self._make_link()
        self._configure_xenbridge(xapi_options)
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.ovs)
            commands.run(
                *("ip", "link", "add", self.cable, "up", "type", "veth"),
                *("peer", "name", "eth1", "netns", self.ovs.namespace.name),
            )
            stack.callback(commands.run, "ip", "link", "delete", self.cable)
            self.ovs.namespace.run("ip", "link", "set", "eth1", "up")
            stack.callback(lambda: print(services.tail(self._agent.log, 25)))
            stack.callback(self._agent.kill)
            stack.callback(self._link.kill)
            self.boot()
            self.daemon = stack.enter_context(daemon.Daemon(self.xenbridge))
            yield self

    def crash(self):
        self._link.kill()

    def boot(self):
        """Do what XAPI does in dom0, and systemd on the control machine."""
        self.ovs.add_bridge("xenbr1")
        self.ovs.vsctl("add-port", "xenbr1", "eth1")
        request = self.directory / "systemctl.log"
        request.write_text("")
        self._link.start()
        self._link.wait_for(
            lambda: "restart neutron-openvswitch-agent" in request.read_text()
        )
        self._agent.kill()
        self._agent.start()

    def await_agent(self):
        self._agent.await_log("rpc_loop - iteration:1 started")

    def _own(self, path):
        return page_file(path).replace("xcp1", self.name)

    def _make_agent(self, neutron_files):
        own = self.directory / "agent.ini"
        own.write_text(
            f"{self._own(_AGENT)}[agent]\nextensions =\n[ovs]\n"
            f"ovsdb_connection = tcp:127.0.0.1:{self._ovsdb}\n"
            f"of_listen_port = {self._openflow}\n"
        )
        files = [f"--config-file={each}" for each in (*neutron_files, own)]
        return services.Service(
            "agent",
            self.directory,
            ["neutron-openvswitch-agent", *files],
            OVS_RUNDIR=self.directory,
        )

    def _make_link(self):
        unit = self._own(_UNIT).replace("\\\n", "")
        line = re.search(r"(?m)^ExecStart=ssh (.*)", unit)[1]
        for old, new in {
            ":/run/openvswitch": f":{self.ovs.directory}",
            "/run/openvswitch": self.directory,
            " 6640:": f" {self._ovsdb}:",
            " 6633:": f" {self._openflow}:",
            ":6633 ": f":{self._openflow} ",
        }.items():
            line = line.replace(old, str(new))
        systemctl = self.directory / "systemctl"
        systemctl.write_text('#!/bin/sh\necho "$@" >>systemctl.log\n')
        systemctl.chmod(0o755)
        return services.Service(
            "link",
            self.directory,
            ["ssh", "-F", self._ssh_config(), *shlex.split(line)],
            PATH=f"{self.directory}:/usr/bin:/bin",
            SHELL="/bin/sh",
        )

    def _ssh_config(self):
        key, config = self.directory / "key", self.directory / "ssh_config"
        commands.run("ssh-keygen", "-qt", "ed25519", "-N", "", "-f", key)
        pathlib.Path("/run/sshd").mkdir(exist_ok=True)
        known = self.directory / "known_hosts"
        known.write_text(f"{self.name} {key.with_suffix('.pub').read_text()}")
        sshd = (
            f"{commands.locate('ip')} netns exec {self.ovs.namespace.name} "
            f"{commands.locate('sshd')} -i -e -f /dev/null -h {key} "
            f"-o AuthorizedKeysFile={key}.pub -o StrictModes=no"
        )
        config.write_text(
            f"ProxyCommand {sshd}\nIdentityFile {key}\nIdentitiesOnly yes\n"
            f"UserKnownHostsFile {known}\nBatchMode yes\n"
        )
        return config

    def _configure_xenbridge(self, options):
        connection = f"tcp:127.0.0.1:{self._ovsdb}"
        self.settings = loading.settings(
            **options | {"xenapi_host": self.name}, ovsdb_connection=connection
        )
        text = self._own(_CONFIG)
        for old, new in {
            "https://192.0.2.11": options["xenapi_url"],
            "PASSWORD": fake.PASSWORD,
            "/etc/xenbridge/pool.pem": options["xenapi_ca_file"],
        }.items():
            text = text.replace(old, new)
        self.xenbridge.config_file.write_text(
            f"{text}ovsdb_connection = {connection}\n"
        )
