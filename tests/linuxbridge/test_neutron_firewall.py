# SPDX-License-Identifier: Apache-2.0
"""The gate opens on the rules of neutron 25's own iptables firewall."""

import json
import subprocess
import sys

import pytest

from os_vif_xenbridge.testing import guests, ports
from tests.support import traffic

# The name of its program is in the names of its chains.
_AGENT = """
import json, sys
sys.argv[0] = "neutron-linuxbridge-agent"
from neutron.agent.linux import iptables_firewall
from neutron.common import config
from neutron.conf.agent import common, securitygroups_rpc
from oslo_config import cfg
config.register_common_config_options()
common.register_root_helper(cfg.CONF)
securitygroups_rpc.register_securitygroups_opts()
cfg.CONF([])
cfg.CONF.set_override("root_helper", "env", "AGENT")
cfg.CONF.set_override("enable_ipset", False, "SECURITYGROUP")
cfg.CONF.set_override("lock_path", sys.argv[1], "oslo_concurrency")
common.setup_privsep()
firewall = iptables_firewall.IptablesFirewallDriver()
with firewall.defer_apply():
    pass
print(flush=True)
for line in sys.stdin:
    with firewall.defer_apply():
        firewall.prepare_port_filter(json.loads(line))
    print(flush=True)
"""


@pytest.fixture
def filter_port(network, tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    words = [sys.executable, "-Wignore", "-c", _AGENT, tmp_path]
    with subprocess.Popen(words, text=True, **pipes) as agent:

        def filter_port(**details):
            print(json.dumps(details), file=agent.stdin, flush=True)
            assert agent.stdout.readline()

        assert agent.stdout.readline()
        yield filter_port


def test_a_guest_waits_for_its_rules(filter_port, load_plugin):
    load_plugin()
    peer = guests.Device("peer", "02:00:00:00:00:01", "192.0.2.1")
    for number, has_port_security in enumerate((False, True), 2):
        port = ports.port(number, "linuxbridge", bridge="brq1")
        port.address = f"192.0.2.{number}"
        port.plug()
        peer.enslave("brq1")
        nic = guests.start(None, port, number, port.address)
        with traffic.Forbidden(nic.tap, port, peer) as frames:
            assert nic.ping(peer.address) == frames.passed == 0
            filter_port(
                device=port.vif.vif_name,
                network_id="1",
                device_owner="compute:xen",
                mac_address=port.mac,
                fixed_ips=[port.address],
                port_security_enabled=has_port_security,
                security_group_rules=[
                    {"direction": "egress", "ethertype": "IPv4"}
                ],
            )
            traffic.await_ping(nic, peer)
            nic.ping(peer.address)
        assert (frames.passed == 0) == has_port_security
