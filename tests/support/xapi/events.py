# SPDX-License-Identifier: Apache-2.0
"""The fake's ``event.from``, which compares the records with earlier ones."""

import copy
import time

_PAUSE = 0.02


class Events:
    def __init__(self, *tables):
        self._tables = {table.name.lower(): table for table in tables}
        self._generation = 0
        self._seen = {}
        """Each record's copy, and when it was made and last changed."""

    def wait(self, lock, classes, token, timeout):
        """Return at the first change. Changes of one record are merged."""
        since, give_up_at = int(token or 0), time.monotonic() + timeout
        while True:
            with lock:
                self._look()
                events = list(self._events(classes, since))
                if events or time.monotonic() > give_up_at:
                    counts = {k: str(len(t)) for k, t in self._tables.items()}
                    return {
                        "events": events,
                        "token": str(self._generation),
                        "valid_ref_counts": counts,
                    }
            time.sleep(_PAUSE)

    def _look(self):
        self._generation += 1
        now = {
            (name, ref): record
            for name, table in self._tables.items()
            for ref, record in list(table.items())
        }
        for key in now.keys() | self._seen.keys():
            old, made, _ = self._seen.get(key, (None, self._generation, 0))
            if old != now.get(key):
                record = copy.deepcopy(now.get(key))
                self._seen[key] = record, made, self._generation

    def _events(self, classes, since):
        for (name, ref), (record, made, changed) in self._seen.items():
            if name not in classes or changed <= since:
                continue
            event = {"class": name, "ref": ref}
            if record:
                operation = "add" if made > since else "mod"
                yield event | {"operation": operation, "snapshot": record}
            elif made <= since:
                yield event | {"operation": "del"}
