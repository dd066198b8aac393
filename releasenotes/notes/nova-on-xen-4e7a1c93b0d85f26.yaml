---
features:
  - |
    ``compute_driver = xenbridge.XenDriver`` has unmodified nova 34 boot HVM
    guests on Xen. See ``docs/nova-on-xen.md``.
fixes:
  - |
    Under ``xenbridge.LibvirtDriver``, guests could fail to start after a power
    cut, because libvirt reused ``vnetN`` names that Open vSwitch still held.
    Each device is now named after its port, from the guest's next hard reboot
    or migration, and a plug clears dead ``vnetN`` rows.
  - |
    The compute drivers' start-up check no longer demands an interface field
    that nova 30 to 32 lack.
