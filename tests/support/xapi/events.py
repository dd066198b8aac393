# SPDX-License-Identifier: Apache-2.0
"""The fake's ``event.from``, which compares the records with earlier ones."""

import copy
import itertools
import time

_PAUSE = 0.05


class Events:
    def __init__(self, *tables):
        self._tables = {table.name.lower(): table for table in tables}
        self._tokens = map(str, itertools.count(1))
        self._seen = {"": {}}

    def wait(self, lock, classes, token, timeout):
        """Return at the first change. Changes of one record are merged."""
        before, give_up_at = self._seen[token], time.monotonic() + timeout
        while True:
            with lock:
                now = {
                    (name, ref): record
                    for name in classes
                    for ref, record in self._tables[name].items()
                }
                if now != before or time.monotonic() > give_up_at:
                    now, token = copy.deepcopy(now), next(self._tokens)
                    self._seen[token] = now
                    return {"events": [*_events(before, now)], "token": token}
            time.sleep(_PAUSE)


def _events(before, now):
    for name, ref in before.keys() | now.keys():
        old, new = before.get((name, ref)), now.get((name, ref))
        event = {"class": name, "ref": ref}
        if new is None:
            yield event | {"operation": "del"}
        elif old != new:
            yield event | {
                "operation": "mod" if old else "add",
                "snapshot": new,
            }
