---
issues:
  - |
    Xen's ``vif-openvswitch`` script leaves a guest's devices at MTU 1500, so
    jumbo frames are lost. ``xenbridge check`` reports it, ``xenbridge repair``
    mends it, and ``docs/xen.md`` has a one-line edit that prevents it.
