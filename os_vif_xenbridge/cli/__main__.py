# SPDX-License-Identifier: Apache-2.0
"""``python -m os_vif_xenbridge.cli``."""

import sys

from os_vif_xenbridge.cli import main

sys.exit(main.main())
