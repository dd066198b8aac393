# SPDX-License-Identifier: Apache-2.0
"""Find misspelt options, which oslo.config ignores."""

from __future__ import annotations

from collections.abc import Iterator
import contextlib
import difflib
import glob
import os
from typing import Any

from oslo_config import cfg

from os_vif_xenbridge.conf import opts

_OUR_SECTIONS = (opts.GROUP, opts.PRIVSEP_GROUP)


def misspellings(conf: cfg.ConfigOpts) -> list[str]:
    """Return a message for each mistake in the files that `conf` read."""
    if "config_file" not in conf:
        return []
    paths = [os.path.expanduser(path) for path in conf.config_file or ()]
    for directory in conf.config_dirs:
        paths += sorted(glob.glob(f"{glob.escape(directory)}/*.conf"))
    return [f"{path}: {text}" for path in paths for text in _in_file(path)]


def _in_file(path: str) -> Iterator[str]:
    sections: dict[str, dict[str, Any]] = {}
    # If the file has become unreadable, the next start reports that.
    with contextlib.suppress(OSError, ValueError, cfg.ParseError):
        cfg.ConfigParser(path, sections).parse()
    known = [opt.name for opt in opts.OPTS]
    for section, options in sections.items():
        if section.lower() == opts.GROUP:
            for name in (name for name in options if name not in known):
                (nearest,) = difflib.get_close_matches(
                    name.lower(), known, 1, 0
                )
                yield (
                    f"[{section}] has no option {name!r}; the nearest is "
                    + nearest
                )
        elif section.lower() not in _OUR_SECTIONS:
            near = difflib.get_close_matches(
                section.lower(), _OUR_SECTIONS, 1, 0.85
            )
            if near:
                yield f"nothing reads [{section}]; the nearest is [{near[0]}]"
