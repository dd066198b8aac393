---
prelude: >
  os-vif-xenbridge gives neutron one stable port for each NIC of a Xen guest,
  whichever of its two host devices the guest uses.
features:
  - |
    The ``xenbridge`` os-vif plugin puts a ``VIFOpenVSwitch`` behind an interim
    OVS bridge, joined to the integration bridge by a patch pair. It reaches
    OVSDB over a unix socket, TCP or TLS, supports trunk ports, and moves a
    running guest's devices off the integration bridge.
  - |
    ``xenbridge demo`` shows the fault and its cure in a private Open vSwitch.
