# SPDX-License-Identifier: Apache-2.0
"""What ``pool setup`` leaves on the control machine."""

from __future__ import annotations

import dataclasses
import json
from typing import NamedTuple

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.conf import files

KEY = files.POOL_FILE.with_name("id_ed25519")
KNOWN_HOSTS = files.POOL_FILE.with_name("known_hosts")
DIRECTORY = files.POOL_FILE.parent

_FORMAT = 1


class Member(NamedTuple):
    uuid: str
    address: str
    host: str
    """Its name in neutron."""


@dataclasses.dataclass(frozen=True)
class Config:
    uuid: str
    """The pool's."""

    members: tuple[Member, ...]
    physnets: tuple[tuple[str, str], ...]
    """Each one's name, and the UUID of its XAPI network."""

    cloud: str | None = None

    def save(self) -> None:
        fields = {"format": _FORMAT, **dataclasses.asdict(self)}
        draft = files.POOL_FILE.with_suffix(".new")
        draft.write_text(json.dumps(fields, indent=1))
        draft.replace(files.POOL_FILE)


def load() -> Config | None:
    """Return None if this machine runs no pool."""
    try:
        fields = json.loads(files.POOL_FILE.read_text())
        if fields["format"] != _FORMAT:
            raise ValueError("a later release has written it")
        return Config(
            fields["uuid"],
            tuple(Member(*each) for each in fields["members"]),
            tuple((name, uuid) for name, uuid in fields["physnets"]),
            fields["cloud"],
        )
    except FileNotFoundError:
        return None
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise exceptions.UsageError(
            f"cannot read {files.POOL_FILE}: {error}"
        ) from None
