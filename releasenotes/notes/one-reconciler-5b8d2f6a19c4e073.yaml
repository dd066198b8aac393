---
features:
  - |
    The daemon acts on events from OVSDB, the kernel, xenstore and XAPI. It
    repairs a running guest's port at once. Its check of the whole host
    is now less frequent: every 5 s, plus 0.3 s for each port.
  - |
    The daemon reloads its options when a file changes, and on
    ``systemctl reload xenbridge``.
  - |
    The daemon and ``repair`` restore the ports of running guests after Open
    vSwitch has lost its ``conf.db``.
  - |
    New metrics: ``xenbridge_queue_ports`` and ``xenbridge_queue_age_seconds``.
upgrade:
  - |
    Run ``xenbridge install`` after the upgrade. Coming from release 1.1, do it
    before any guest starts: that release's hotplug script no longer works, and
    its error says so.
fixes:
  - |
    This host's name in neutron is that of its live agent. Before, a ``host``
    option with a domain or a comment made the daemon unplug each guest that
    stopped, and move its entry from ``/etc/xen/auto`` to
    ``/etc/xen/auto.migrated``.
  - |
    200 guests can start at once. A guest also starts while neutron is slow, and
    while nobody reads the daemon's log.
  - |
    The daemon recovers from a proxy that answers 401, from a port that neutron
    briefly did not find, and from a lack of file descriptors. After a failed
    login it waits longer each time, and logs one line.
  - |
    ``status`` reports a daemon that is stuck.
  - |
    Root no longer ignores nova's lock on a port after 10 s.
  - |
    ``plug()`` no longer fails in a process that cannot open a netlink socket.
