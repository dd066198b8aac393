# SPDX-License-Identifier: Apache-2.0
"""The second host's os-vif, which needs a process and a network of its own.

Each line of input is one call. Each line of output is its error, or null.
"""

import json
import sys

import os_vif
from os_vif.objects import base
from oslo_config import cfg

if __name__ == "__main__":
    cfg.CONF(sys.argv[1:])
    os_vif.initialize()
    for line in sys.stdin:
        verb, *arguments = json.loads(line)
        objects = map(base.VersionedObject.obj_from_primitive, arguments)
        try:
            print(json.dumps(getattr(os_vif, verb)(*objects)), flush=True)
        except os_vif.exception.ExceptionBase as error:
            print(json.dumps(str(error)), flush=True)
