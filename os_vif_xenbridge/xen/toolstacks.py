# SPDX-License-Identifier: Apache-2.0
"""Give a guest a NIC or take it away, now and for its next starts."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import pathlib
import shutil
import tempfile
from xml.etree import ElementTree

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.model.wiring import Wiring
from os_vif_xenbridge.xen import autostart, domains, guest_config, xl_file
from os_vif_xenbridge.xen.xl_file import UnsafeError


@dataclasses.dataclass(frozen=True)
class XlGuest:
    name: str
    domain: domains.Domain | None
    file: pathlib.Path | None

    @property
    def place(self) -> str:
        return str(self.file or "the guest's file")

    def line(self, wiring: Wiring) -> str:
        return guest_config.for_xl(wiring, hotplug=True)

    def is_defined_with(self, port_id: str) -> bool:
        text = autostart.text_of(self.file) if self.file else ""
        return xl_file.has_nic(text, port_id)

    def hot_plug(self, wiring: Wiring) -> None:
        assert self.domain
        # Xen cannot hot-plug an emulated card.
        settings = *guest_config.xl_nic(wiring, True).split(","), "type=vif"
        domains.run("xl", "network-attach", f"{self.domain.domid}", *settings)

    def hot_unplug(self, port_id: str, mac: str) -> None:
        assert self.domain
        domains.run("xl", "network-detach", f"{self.domain.domid}", mac)

    def define(self, wiring: Wiring, dry_run: bool) -> None:
        nic = guest_config.xl_nic(wiring, hotplug=True)
        self._save(xl_file.with_nic(self._text(), nic), dry_run)

    def undefine(self, port_id: str, dry_run: bool) -> None:
        self._save(xl_file.without_nic(self._text(), port_id), dry_run)

    def _text(self) -> str:
        if self.file is None:
            raise UnsafeError(f"{autostart.XEN} has no single file for it")
        if self.file.stat().st_nlink > 1:
            raise UnsafeError("it has a second name, by a hard link")
        return autostart.text_of(self.file)

    def _save(self, text: str, dry_run: bool) -> None:
        assert self.file
        try:
            if not dry_run:
                _replace(self.file, text.encode(errors="surrogateescape"))
        except OSError as error:
            raise UnsafeError(error.strerror) from None


@dataclasses.dataclass(frozen=True)
class LibvirtGuest:
    name: str
    domain: domains.Domain | None
    uuid: str
    is_persistent: bool
    place = "libvirt's definition"

    def line(self, wiring: Wiring) -> str:
        return " ".join(guest_config.for_libvirt(wiring, True).split())

    def is_defined_with(self, port_id: str) -> bool:
        return self.is_persistent and bool(self._nics(port_id, "--inactive"))

    def hot_plug(self, wiring: Wiring) -> None:
        # With no model, it would get an emulated card at a migration.
        end = "</interface>"
        xml = self.line(wiring).replace(end, f"<model type='netfront'/>{end}")
        self._device("attach", xml, "--live")

    def hot_unplug(self, port_id: str, mac: str) -> None:
        for xml in self._nics(port_id):
            self._device("detach", xml, "--live")

    def define(self, wiring: Wiring, dry_run: bool) -> None:
        if not self.is_persistent:
            raise UnsafeError("the guest is transient")
        if not dry_run:
            self._device("attach", self.line(wiring), "--config")

    def undefine(self, port_id: str, dry_run: bool) -> None:
        for xml in () if dry_run else self._nics(port_id, "--inactive"):
            self._device("detach", xml, "--config")

    def _nics(self, port_id: str, *flags: str) -> list[str]:
        xml = domains.run(*domains.VIRSH, "dumpxml", self.uuid, *flags)
        return [
            ElementTree.tostring(nic, encoding="unicode")
            for nic in ElementTree.fromstring(xml).iter("interface")
            for source in nic.iter("source")
            if guest_config.names_port(source.get("bridge", ""), port_id)
        ]

    def _device(self, verb: str, xml: str, flag: str) -> None:
        with tempfile.NamedTemporaryFile("w") as file:
            print(xml, file=file, flush=True)
            words = f"{verb}-device", self.uuid, file.name, flag
            domains.run(*domains.VIRSH, *words)


Guest = XlGuest | LibvirtGuest


def find(word: str) -> Guest:
    """Return the guest with this name; or if it runs, UUID or domid."""
    running = [
        each
        for each in domains.guests()
        if word == each.guest or word.lower() in (each.uuid, f"{each.domid}")
    ]
    if len(running) > 1:
        names = " and ".join(repr(each.name) for each in running)
        raise exceptions.UsageError(f"{word!r} fits the domains {names}")
    domain = next(iter(running), None)
    if domain and not domain.is_running:
        raise exceptions.ConflictError(
            f"guest {domain.name!r} is paused or moving: try again later"
        )
    name = domain.name if domain else word
    defined, file = autostart.libvirt_xml(name), autostart.xl_file_of(name)
    if domains.NOVAS_NAMESPACE in defined:
        raise exceptions.ConflictError(
            f"guest {name!r} is nova's: use 'openstack server add port'"
        )
    if domain and domain.is_libvirts:
        return LibvirtGuest(name, domain, domain.uuid, bool(defined))
    if domain or (file and not defined):
        return XlGuest(name, domain, file)
    if defined and not file:
        uuid = ElementTree.fromstring(defined).findtext("uuid", "")
        return LibvirtGuest(name, None, uuid, is_persistent=True)
    raise exceptions.UsageError(
        f"both libvirt and {file} define {name!r}: remove one, or start it"
        if file
        else f"no guest {name!r} runs here, and neither libvirt nor exactly "
        f"one {autostart.XEN}/*.cfg defines it"
    )


def _replace(file: pathlib.Path, content: bytes) -> None:
    """Leave the old content or the new, even after a loss of power."""
    old = file.stat()
    descriptor, new = tempfile.mkstemp(prefix=".", dir=file.parent)
    try:
        with open(descriptor, "wb") as stream:
            shutil.copystat(file, new)
            os.fchown(descriptor, old.st_uid, old.st_gid)
            stream.write(content)
            stream.flush()
            os.fsync(descriptor)
        os.replace(new, file)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(new)
