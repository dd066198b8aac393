# SPDX-License-Identifier: Apache-2.0
"""Nova 33, the last release with Linux bridge VIFs."""

from tests.nova import cloud, scenarios


class TestLinuxBridge(scenarios.All, scenarios.SampleXml, cloud.Cloud):
    kind = "linuxbridge"
