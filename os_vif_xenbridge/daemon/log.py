# SPDX-License-Identifier: Apache-2.0
"""The daemon's log. A log that nobody reads must not hold up a guest."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
import contextlib
import logging
from logging import handlers
import os
import queue
import sys

from oslo_config import cfg
from oslo_log import log as oslo_log

from os_vif_xenbridge.conf import files
from os_vif_xenbridge.deadline import Deadline

_MAX_WAITING_LINES = 10_000
_SECONDS_TO_FLUSH = 2


class _Handler(handlers.QueueHandler):
    """Drops lines while the queue is full, and later says how many."""

    _dropped = 0

    def enqueue(self, record: logging.LogRecord) -> None:
        if self._dropped:
            record.msg = f"({self._dropped} lines were lost) {record.msg}"
        try:
            self.queue.put_nowait(record)
            self._dropped = 0
        except queue.Full:
            self._dropped += 1


@contextlib.contextmanager
def in_background(
    config_files: Sequence[str], log_file: str | None
) -> Iterator[None]:
    """Set up oslo.log, and have one thread of its own write the lines."""
    _set_up(config_files, log_file)
    lines: queue.Queue[logging.LogRecord] = queue.Queue(_MAX_WAITING_LINES)
    root = logging.getLogger()
    writers, root.handlers = root.handlers, [_Handler(lines)]
    handlers.QueueListener(lines, *writers, respect_handler_level=True).start()
    try:
        yield
    finally:
        for _ in Deadline.after(_SECONDS_TO_FLUSH).polling():
            if not lines.unfinished_tasks:
                root.handlers = writers
                break
        else:
            # A normal exit would wait for the stuck writer.
            os._exit(1 if sys.exc_info()[0] else 0)


def _set_up(config_files: Sequence[str], log_file: str | None) -> None:
    # Not from nova.conf, or root would write to nova's log files.
    own = list(config_files or filter(os.path.exists, [files.OWN_FILE]))
    conf = cfg.ConfigOpts()
    oslo_log.register_options(conf)
    conf.set_default("use_stderr", True)
    conf([], "xenbridge", default_config_files=own, default_config_dirs=[])
    if log_file:
        conf.set_override("log_file", log_file)
    oslo_log.setup(conf, "xenbridge", fix_eventlet=False)
    # They warn at each failed request. The finding has the cause, once.
    for library in ("keystoneauth", "openstack"):
        logging.getLogger(library).setLevel(logging.ERROR)
