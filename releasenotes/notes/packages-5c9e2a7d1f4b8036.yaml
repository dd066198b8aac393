---
prelude: >
  Install it with apt on Debian 13, give each host a credential with few rights, and
  give a guest a NIC with one command. No frame passes before its firewall is there,
  and an XCP-ng pool needs one set-up command.
features:
  - "``tools/build-debs`` builds the Debian 13 packages ``os-vif-xenbridge`` and
    ``nova-compute-xenbridge``. For pip there is ``constraints.txt``."
  - "``xenbridge attach`` and ``xenbridge detach`` give an xl or libvirt guest a NIC, or
    take it away."
  - "``xenbridge credential`` makes an application credential with the role ``service``
    and access rules. No hypervisor needs ``admin``. ``status`` has a row ``neutron``."
  - Both nova drivers run on nova 31 to 34.
  - A port that we bind gets its guest's name as ``device_id``. ``unplug`` takes a port's
    name, and says if the port stays bound.
upgrade:
  - A named cloud and the ``OS_*`` variables are no longer mixed. If you keep a cloud's
    password in ``OS_PASSWORD``, move it to ``clouds.yaml`` or ``secure.yaml``.
  - Credentials that have neither the role ``admin`` nor ``service`` are used only to read.
  - "``status`` exits with 1 if there are credentials and neutron cannot be asked."
  - There is no ``.pth`` file any more. A program other than nova-compute must call
    ``os_vif.initialize()`` before it imports ``nova.virt.xenbridge``. A bad value for one
    of nova's own options now gives nova's own error.
  - The daemon now trims ``console.log``, so keep it running on nova's Xen hosts. It cannot
    write below ``/etc``, ``/usr`` or ``/root``, so move a metrics file or a log from there.
security:
  - The daemon's unit is hardened. ``SECURITY.md`` says who can reach what.
fixes:
  - A boot that Xen refuses goes to a KVM host, with its volumes.
  - A refused volume is in the action log, also from microversion 2.101.
  - On KVM too, a port no longer stays DOWN after a live migration.
  - A write to neutron that has timed out is not repeated.
  - Pip no longer installs old modules from a clone's ``build/``.
