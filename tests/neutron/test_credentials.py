# SPDX-License-Identifier: Apache-2.0
"""What we assume of openstacksdk, and of neutron's default policy."""

import os

from neutron.conf import policies
from openstack.config import loader
import yaml

from os_vif_xenbridge.neutron import credentials, rights


def test_we_look_wherever_openstacksdk_does():
    ours = set(map(os.path.abspath, credentials.files()))
    assert ours >= set(loader.CONFIG_FILES)


def test_our_policy_only_adds_the_role_to_the_defaults():
    def bare(rule):
        return rule.replace("(", "").replace(")", "")

    defaults = {rule.name: rule.check_str for rule in policies.list_rules()}
    for name, rule in yaml.safe_load(rights.policy(is_pool=True)).items():
        assert bare(rule) == bare(f"{defaults[name]} or role:service")
