---
features:
  - |
    ``xenbridge why GUEST`` follows a guest's frames, and names the first step
    that is broken.
  - |
    ``xenbridge check`` also finds a device that is down or has the wrong MAC
    address, a second guest on an interim bridge, a dead ovs-vswitchd, a bridge
    without flows, and a mirror on a patch uplink. Each finding has a ``code``
    and a ``severity``, and ``--min-severity error`` leaves warnings out.
  - |
    ``xenbridge check -f prometheus`` prints metrics, and ``xenbridge install
    --monitor`` sets up a timer for it.
  - |
    ``xenbridge list`` has the guest's ``name``, and ``show`` takes it.
fixes:
  - |
    ``xenbridge check`` no longer reports a device whose MTU is above the
    network's.
  - |
    ``xenbridge repair`` gives an interim bridge its flow again, and exits 1
    while ovs-vswitchd is dead or br-int has no flows.
