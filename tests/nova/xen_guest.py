# SPDX-License-Identifier: Apache-2.0
"""A cloud with one Xen guest, and all that a refusal must leave to it."""

import copy

from nova import context, objects

from os_vif_xenbridge.testing import commands
from tests.nova import xen


class WithAGuest(xen.OnXen):
    # Or the refusal would travel back to the conductor, as no real one does.
    CAST_AS_CALL = False
    first_driver = xen.XEN
    properties = ()

    def setUp(self):
        super().setUp()
        self.flags(allow_resize_to_same_host=True)
        self.start(self.first_driver)
        self.port = self.make_port()
        self.api.post_keypair({"keypair": {"name": "key"}})
        self.server = self.create(
            self.image(**dict(self.properties)), port=self.port, key_name="key"
        )
        self.bind(self.port)
        self.network_info = self.instance().get_network_info()

    def instance(self):
        return objects.Instance.get_by_uuid(
            context.get_admin_context(), self.server["id"]
        )

    def bind_as(self, vif_type):
        """Have neutron give the port this type from now on."""
        neutron = type(self.neutron)

        def retyped(*args, **kwargs):
            listing = neutron.list_ports(self.neutron, *args, **kwargs)
            for port in listing["ports"]:
                port["binding:vif_type"] = vif_type
            return listing

        self.neutron.list_ports = retyped

    def belongings(self):
        """What the instance has, whether or not it has been restarted."""
        instance = self.instance()
        fields = (
            *("vm_state", "host", "availability_zone", "image_ref"),
            *("architecture", "vm_mode", "key_data", "trusted_certs"),
        )
        return {
            **{field: getattr(instance, field) for field in fields},
            "flavor": instance.flavor.flavorid,
            "allocations": {
                provider: held["resources"]
                for provider, held in self._get_allocations_by_server_uuid(
                    instance.uuid
                ).items()
            },
            "files": self.files(),
            "bound to": self.neutron._ports[self.port["id"]].get(
                "binding:host_id"
            ),
            "volumes": copy.deepcopy(
                {
                    k: v
                    for k, v in self.cinder.volume_to_attachment.items()
                    if v
                }
            ),
        }

    def everything(self):
        instance = self.instance()
        spec = objects.RequestSpec.get_by_instance_uuid(
            instance.obj_context, instance.uuid
        )
        return self.belongings() | {
            "image": {
                key: value
                for key, value in instance.system_metadata.items()
                if key.startswith("image_")
            },
            "scheduler's image": spec.image.id,
            # A guest that was restarted has a device with another ifindex.
            "network": self.state(),
            "domains": list(self.connection(self.alpha)._vms),
            "definitions": len(self.defined),
        }

    def request(self, action, body):
        self.api.api_post(
            f"/servers/{self.server['id']}/action",
            {action: body},
            check_response_status=[200, 202, 400, 500],
        )

    def settle(self):
        def is_idle():
            # Of two events with one name, nova finishes only the first.
            events = self.events(self.server)
            ended = {event["event"] for event in events if event["result"]}
            return self.instance().task_state is None and all(
                event["event"] in ended for event in events
            )

        commands.wait_until(is_idle, "nova to finish")

    def assert_harmless(self, action, body, words):
        before = self.everything()
        self.request(action, body)
        self.assert_owner_reads(self.server, words)
        self.settle()
        assert self.everything() == before

    def assert_runs_on(self, action, body, words):
        self.assert_harmless(action, body, words)
        self.assert_works(self.port, interim=True)

    def tearDown(self):
        # The next test shares these hosts.
        for compute in self.computes.values():
            compute.manager.driver.destroy(
                context.get_admin_context(),
                self.instance(),
                self.network_info,
            )
        super().tearDown()
