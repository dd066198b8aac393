# SPDX-License-Identifier: Apache-2.0
"""Compare what an image and a flavor ask for with what Xen has. No I/O."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from os_vif_xenbridge.nova.xen import property_table

_OFF = ("0", "disabled", "false", "no", "none", "off")
# Xen's defaults, under names that nova's QEMU code would refuse.
_XENS_OWN = ("netfront", "xen")


class _Request(NamedTuple):
    source: str
    name: str
    value: object

    @property
    def rule(self) -> property_table.Rule:
        return property_table.rule_for(self.name)

    @property
    def is_honoured(self) -> bool:
        value = str(self.value).lower()
        return value in self.rule.honoured or value in _OFF

    def __str__(self) -> str:
        return f"the {self.source}'s {self.name}={self.value}"


def unmet(image_meta: Any, flavor: Any = None) -> str:
    """Name each promise that Xen cannot keep; empty if there is none."""
    causes = [
        f"{request}{_alternatives(request.rule)}"
        for request in _requests(image_meta, flavor)
        if not (request.is_honoured or request.rule.instead)
    ]
    return f"Xen cannot provide {'; '.join(causes)}" if causes else ""


def substitutes(image_meta: Any, flavor: Any) -> str:
    """Say what the guest gets for each preference that Xen cannot meet."""
    return "; ".join(
        f"{request.rule.instead} for {request}"
        for request in _requests(image_meta, flavor)
        if request.rule.instead and not request.is_honoured
    )


def for_nova(image_meta: Any) -> Any:
    """Return a copy without the preferences that nova must not act on."""
    kept = image_meta.obj_clone()
    for request in _requests(image_meta, None):
        value = str(request.value).lower()
        is_passed_on = (
            value in request.rule.honoured and value not in _XENS_OWN
        )
        if request.rule.instead and not is_passed_on:
            delattr(kept.properties, request.name)
    return kept


def _requests(image_meta: Any, flavor: Any) -> Iterator[_Request]:
    if "disk_format" in image_meta:
        yield _Request("image", "disk_format", image_meta.disk_format)
    for name in image_meta.properties.fields:
        if (value := image_meta.properties.get(name)) is not None:
            yield _Request("image", name, value)
    extra_specs = {} if flavor is None else flavor.extra_specs
    for name, value in sorted(extra_specs.items()):
        yield _Request("flavor", name, value)


def _alternatives(rule: property_table.Rule) -> str:
    if isinstance(rule.honoured, tuple) and rule.honoured:
        return f" (only {' or '.join(rule.honoured)})"
    return ""
