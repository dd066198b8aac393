# SPDX-License-Identifier: Apache-2.0
"""Time ovs-ctl's saving and restoring of flows, and print it as JSON.

Usage, in the sandbox: restart NICS
"""

import json
import os
import subprocess
import sys
import time

from benchmarks import rig
from os_vif_xenbridge.testing import ports

OVS_SAVE = "/usr/share/openvswitch/scripts/ovs-save"


def main(count):
    with rig.switch() as ovs:
        rig.plug_all(ovs, [ports.port(n) for n in range(int(count))])
        os.symlink(ovs.directory, "/run/openvswitch")
        started = time.perf_counter()
        # It complains that the rig has no pidfile, which it wants only to
        # rule out an ancient version, and goes on.
        script = subprocess.check_output(
            [OVS_SAVE, "save-flows", *ovs.bridges()]
        )
        saved = time.perf_counter()
        subprocess.run(["sh", "-e"], input=script, check=True)
        return {
            "save": saved - started,
            "restore": time.perf_counter() - saved,
        }


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
