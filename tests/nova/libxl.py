# SPDX-License-Identifier: Apache-2.0
"""A fake domain that saves and migrates as libvirt's Xen driver does."""

import time

from lxml import etree
from nova.tests.fixtures import libvirt as fakelibvirt

from tests.nova import domains

MIGRATE_PAUSED = 32
_MIGRATION_FLAGS = 0b111111
_PARAMETERS = {"destination_name", "destination_xml", "migrate_uri"}


def error(text):
    return fakelibvirt.make_libvirtError(
        fakelibvirt.libvirtError,
        text,
        error_code=fakelibvirt.VIR_ERR_OPERATION_FAILED,
    )


class Domain(domains.Domain):
    """Set `failure` to end the next migration in one of these ways.

    ``refused``: before the copy. ``reply lost``: the destination has the
    domain, but the source resumes. ``not resumed``: in the last pass.
    """

    failure = None

    def __init__(self, connection, xml, **kwargs):
        super().__init__(connection, xml, **kwargs)
        self._metadata = etree.fromstring(xml).find("metadata")
        self._live_namespaces = []
        self._stopped_at = None
        self.migrations = []

    def setMetadata(self, kind, metadata, key, uri, flags=0):
        if flags == fakelibvirt.VIR_DOMAIN_AFFECT_LIVE:
            self._live_namespaces.append(uri)

    def XMLDesc(self, flags):
        domain = etree.fromstring(super().XMLDesc(flags))
        metadata = etree.fromstring(etree.tostring(self._metadata))
        for namespace in self._live_namespaces:
            etree.SubElement(metadata, f"{{{namespace}}}mark")
        etree.strip_elements(domain, "metadata")
        domain.append(metadata)
        return etree.tostring(domain, encoding="unicode")

    def info(self):
        return [*super().info()[:4], self._stopped_at or time.monotonic_ns()]

    def undefine(self):
        if self.hasManagedSaveImage(0):
            raise error("Refusing to undefine while a saved image exists")
        super().undefine()

    def undefineFlags(self, flags):
        if flags & ~fakelibvirt.VIR_DOMAIN_UNDEFINE_MANAGED_SAVE:
            raise error("unsupported flags")
        if flags:
            self.managedSaveRemove(0)
        self.undefine()

    def migrateToURI3(self, dconnuri, params, flags):
        self.migrations.append((dconnuri, flags))
        if flags & ~_MIGRATION_FLAGS or params.keys() - _PARAMETERS:
            raise error("unsupported flags or parameters")
        if self.failure == "not resumed":
            self._stopped_at = 1
        elif self.failure != "refused":
            there = self._connection.migrates_to
            copy = there.defineXML(params["destination_xml"])
            copy.create()
            if flags & MIGRATE_PAUSED:
                copy.suspend()
            self.state_of_copy = copy.info()[0]
        if self.failure:
            raise error(self.failure)
        self.destroy()
        self.undefine()
