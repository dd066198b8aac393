---
features:
  - |
    When a guest's Xen device comes up on an interim bridge, the daemon and the
    plugin send one RARP from the port's MAC address. So the network finds a
    guest that has migrated, even one without PV drivers.
upgrade:
  - |
    A caller of the plugin that is not root now starts the privsep helper when
    a Xen guest starts. Nova-compute needs no change.
