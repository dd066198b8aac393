# SPDX-License-Identifier: Apache-2.0
"""The os-vif plugin."""

from __future__ import annotations

import atexit
import importlib
import logging
import math
import os
import sys
import threading
import weakref

from os_vif import plugin
from os_vif.objects import host_info
from os_vif.objects import instance_info as instance_objects
from os_vif.objects import vif as vif_objects
from oslo_config import cfg

from os_vif_xenbridge import vifs
from os_vif_xenbridge.backend import Target
from os_vif_xenbridge.conf import opts, spelling
from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.model.wiring import OPEN
from os_vif_xenbridge.reconcile import actions
from os_vif_xenbridge.reconcile.facts import Role
from os_vif_xenbridge.reconcile.reconciler import Reconciler

LOG = logging.getLogger(__name__)

NAME = "xenbridge"


class XenBridgePlugin(plugin.PluginBase):
    """Puts both of a Xen NIC's devices behind one port that never moves."""

    CONFIG_OPTS = opts.OPTS

    def __init__(self, config: cfg.ConfigOpts.GroupAttr) -> None:
        # os_vif.initialize() guards no plugin, so an error here would keep
        # the others from loading. Even the options are read later.
        super().__init__(config)
        self._hosts: dict[int, Host] = {}
        self._reconcilers: dict[int, Reconciler] = {}
        self._lock = threading.Lock()
        # Nova-compute loads os-vif's plugins before its driver.
        if "nova.virt" in sys.modules:
            importlib.import_module(f"{__package__}.nova.startup").join_nova()

    @property
    def host(self) -> Host:
        """Return this process's host. A child cannot share sockets."""
        pid = os.getpid()
        if pid not in self._hosts:
            new = Host(Settings.read(self.config))
            if self._hosts.setdefault(pid, new) is new:
                for mistake in spelling.misspellings(cfg.CONF):
                    LOG.warning("%s", mistake)
        return self._hosts[pid]

    def describe(self) -> host_info.HostPluginInfo:
        profile = host_info.HostPortProfileInfo(
            profile_object_name="VIFPortProfileOpenVSwitch",
            min_version="1.0",
            max_version="1.4",
        )
        return host_info.HostPluginInfo(
            plugin_name=NAME,
            vif_info=[
                host_info.HostVIFInfo(
                    vif_object_name=name,
                    min_version="1.0",
                    max_version="1.0",
                    supported_port_profiles=[profile],
                )
                for name in ("VIFOpenVSwitch", "VIFBridge")
            ],
        )

    def plug(
        self,
        vif: vif_objects.VIFBase,
        instance_info: instance_objects.InstanceInfo,
    ) -> None:
        wiring = vifs.wiring_for(vif, instance_info, self.host.settings)
        gate = actions.Plug(wiring, opens_later=True).run(self.host)
        reconciler = self._keep_reconciling()
        if gate == OPEN:
            return
        if reconciler:
            reconciler.queue.add(wiring.port_id)
        else:
            self.host.hand_over_gate(wiring.port_id)

    def unplug(
        self,
        vif: vif_objects.VIFBase,
        instance_info: instance_objects.InstanceInfo,
    ) -> None:
        self.host.unplug(
            Target(
                vifs.port_id_of(vif),
                vifs.kind_of(vif),
                vifs.instance_id_of(instance_info),
            )
        )
        # It also answers the probes of ovsdb-server.
        self._keep_reconciling()

    def _keep_reconciling(self) -> Reconciler | None:
        """Start this process's one thread, unless it runs. Never raise."""
        pid = os.getpid()
        running = self._reconcilers.get(pid)
        if running and not running.threads.trouble(math.inf):
            return running
        try:
            new = Reconciler(self.host, Role.PLUGIN)
            with self._lock:
                if self._reconcilers.get(pid) is running:
                    new.start()
                    self._reconcilers[pid] = new
                    weakref.finalize(self, new.stop)
                    atexit.register(_at_exit, pid, weakref.ref(new))
                return self._reconcilers[pid]
        except Exception as error:
            LOG.warning(
                "Cannot watch the ports until the next call: %s", error
            )
            return None


def _at_exit(pid: int, reconciler: weakref.ref[Reconciler]) -> None:
    """The caller may be a script that plugs a port, and then ends."""
    own = reconciler() if pid == os.getpid() else None
    if own and not own.threads.stopped.is_set():
        own.hand_over_gates()
