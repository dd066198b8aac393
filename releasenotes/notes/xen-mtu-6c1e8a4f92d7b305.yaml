---
issues:
  - |
    Xen's ``vif-openvswitch`` script leaves a guest's devices at MTU 1500, so
    jumbo frames are lost. Use ``vif-xenbridge`` in its place.
