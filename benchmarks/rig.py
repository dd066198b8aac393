# SPDX-License-Identifier: Apache-2.0
"""An Open vSwitch that can take hundreds of NICs."""

from concurrent import futures
import contextlib
import resource

from os_vif_xenbridge.testing import loading, openvswitch, ports


@contextlib.contextmanager
def switch():
    # Each bridge takes ovs-vswitchd several descriptors.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with openvswitch.OpenVSwitch() as ovs:
        ovs.add_integration_bridge()
        yield ovs


def plug_all(ovs, nics):
    with (
        loading.loaded_plugin(ovsdb_connection=ovs.connection, timeout=600),
        futures.ThreadPoolExecutor(64) as pool,
    ):
        list(pool.map(ports.Port.plug, nics))
