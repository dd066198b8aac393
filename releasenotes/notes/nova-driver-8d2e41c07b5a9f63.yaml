---
features:
  - |
    ``compute_driver = xenbridge.LibvirtDriver`` has an unmodified nova put
    OVS, hybrid and Linux bridge NICs on interim bridges. Running guests keep
    their wiring until their next hard reboot.
    ``xenbridge.DrainingLibvirtDriver`` is the way back to nova's own driver.
