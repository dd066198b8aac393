---
features:
  - |
    A ``VIFBridge`` is plugged behind an interim Linux bridge, for the
    linuxbridge agent or as a hybrid plug. A plug returns once the device that
    neutron watches has its ifindex, and
    ``os_vif_xenbridge.linux.wait_for_ifindex`` offers that wait to drivers.
  - |
    ``replug_holdoff`` keeps a linuxbridge agent older than neutron 13 from
    missing a rebuilt guest's device (bug 1781129).
  - |
    ``link_type = veth`` gives an OVS port an uplink on which neutron's
    bandwidth limits hold.
