---
features:
  - |
    ``xenbridge.XenDriver`` supports resize, cold migration, evacuation, live
    migration on shared instance storage, suspend, and the snapshot of a
    running guest. An instance stays among Xen hosts.
  - |
    Placement gets the memory that Xen can really give to guests. You can
    remove ``reserved_host_memory_mb`` from ``nova.conf``.
  - |
    ``xenbridge install`` adds the AppArmor rule that libvirtd needs to start an
    HVM guest on Debian.
upgrade:
  - |
    On a host with ``xenbridge.XenDriver``, run ``xenbridge install`` as root
    before you restart nova-compute. Otherwise nova-compute exits, and says so.
    Guests now start through our hotplug script, so they keep their MTU over a
    reboot or a kexec while nova-compute is down. A running guest takes the
    script at its next hard reboot or migration. Until then the daemon sets its
    MTU.
  - |
    On Xen, ``force_config_drive`` now defaults to true, because cloud-init
    finds no other source there. Set it to false to keep the old default.
  - |
    A NIC that is attached to a running Xen guest is only a PV device until the
    next hard reboot. A soft reboot no longer adds an emulated card for it.
  - |
    The Xen driver refuses ``[libvirt] live_migration_bandwidth``, and
    ``live_migration_with_native_tls`` with the scheme ``tcp``. Remove the
    first. For the second, set ``live_migration_scheme`` to ``tls`` or ``ssh``.
fixes:
  - |
    Nova-compute exits with one line if a later configuration file overrides
    ``compute_driver = xenbridge.XenDriver``, as Debian's ``nova-compute.conf``
    does.
