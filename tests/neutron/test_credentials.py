# SPDX-License-Identifier: Apache-2.0
"""Variables and clouds.yaml mean what they do to the openstack command."""

import os

from osc_lib import shell
from osc_lib.api import auth
import pytest

from os_vif_xenbridge.neutron import credentials

CLOUDS = """
clouds:
  here:
    regions: [one, two]
    interface: public
    identity_api_version: 3
    auth:
      auth_url: https://file.example.org/v3
      username: from-file
      password: from-file
      project_name: from-file
"""


class OpenStackCommand(shell.OpenStackShell):
    def build_option_parser(self, *arguments, **options):
        parser = super().build_option_parser(*arguments, **options)
        return auth.build_auth_plugins_option_parser(parser)


def as_the_command_sees():
    app = OpenStackCommand()
    app.options = app.parser.parse_args([])
    app.api_version, app.command_options = {}, []
    app.configure_logging()
    app.initialize_app([])
    return app.cloud_config.get_one(app.options.cloud, argparse=app.options)


def summary(region):
    return (
        region.get_region_name("network"),
        region.get_interface("network"),
        region.get_requests_verify_args(),
        {
            k: v
            for k, v in region.config["auth"].items()
            if v and "default" not in k
        },
    )


@pytest.mark.parametrize(
    "variables",
    [
        "",
        "OS_REGION_NAME=two",
        "OS_REGION_NAME= OS_PASSWORD=",
        "OS_INTERFACE=internal",
        "OS_USERNAME=me OS_PASSWORD=mine",
        "OS_AUTH_URL=https://other.example.org/v3",
        "OS_PROJECT_NAME=mine OS_USER_DOMAIN_NAME=corp",
        "OS_PROJECT_ID=1234",
        "OS_TENANT_NAME=old",
        "OS_DEFAULT_DOMAIN=corp",
        "OS_CACERT=/dev/null OS_CERT=/cert OS_KEY=/key",
        "OS_AUTH_TYPE=v3password",
    ],
)
def test_with_a_named_cloud(variables, tmp_path, monkeypatch):
    (tmp_path / "clouds.yaml").write_text(CLOUDS)
    given = dict(word.split("=") for word in variables.split())
    given.update(
        OS_CLOUD="here", OS_CLIENT_CONFIG_FILE=str(tmp_path / "clouds.yaml")
    )
    monkeypatch.setattr(os, "environ", given)
    ours = credentials.cloud_region("here", 30)
    assert summary(ours) == summary(as_the_command_sees())
