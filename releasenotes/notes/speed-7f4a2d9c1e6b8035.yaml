---
features:
  - |
    A plug takes less CPU, and Linux bridge ports that are unplugged at the same
    time are removed faster.
upgrade:
  - |
    Under OVN, set ``link_type = veth``. Each plug of a patch link makes
    ovn-controller recompute all of its flows.
