---
features:
  - |
    The Xen driver boots images and flavors whose properties only prefer KVM's
    hardware, such as virtio devices or a watchdog. It logs what the guest gets
    instead. It still refuses what it cannot give, such as UEFI or a TPM.
  - |
    The Xen driver starts with ``virt_type = kvm``, a QEMU ``connection_uri`` or
    SPICE in nova's configuration, and uses Xen's values instead.
upgrade:
  - |
    A Xen host now also takes images with ``hypervisor_type=qemu``. To keep an
    image on KVM hosts, set ``hypervisor_type=kvm``, or use aggregates.
fixes:
  - |
    The Xen driver can delete or hard-reboot a guest that ``libvirt-guests`` has
    saved.
