# SPDX-License-Identifier: Apache-2.0
"""Time one round on dom0's own Open vSwitch, and print it as JSON.

Usage, in the Xen suite's dom0: dom0 ours|peer COUNT
"""

import json
import pathlib
import sys

from benchmarks import plugging
from os_vif_xenbridge.testing import commands, loading, ports


class SystemSwitch:
    connection = "unix:/var/run/openvswitch/db.sock"
    directory = pathlib.Path("/tmp")

    def vsctl(self, *arguments):
        return commands.run("ovs-vsctl", *arguments)


def main(contender, count):
    ovs, plugin = SystemSwitch(), "ovs" if contender == "peer" else "xenbridge"
    nics = [
        ports.port(n, plugin=plugin, datapath_type="system")
        for n in range(int(count))
    ]
    plugging.configure_peer(ovs)
    with loading.loaded_plugin(ovsdb_connection=ovs.connection):
        alone = plugging.time_plugin(ovs, nics, "ovs", threaded=False)
        return alone | plugging.time_plugin(ovs, nics, "ovs", threaded=True)


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
