# SPDX-License-Identifier: Apache-2.0
"""Linux bridge VIFs, which nova has up to release 33."""

import pytest

from tests.nova import cloud, scenarios


class TestLinuxBridge(scenarios.Lifecycle, scenarios.SampleXml, cloud.Cloud):
    kind = "linuxbridge"


@pytest.mark.soak
class TestLinuxBridgeMoves(
    scenarios.Switching, scenarios.LiveMigration, cloud.Cloud
):
    kind = "linuxbridge"
