---
fixes:
  - |
    ``migrate`` refuses two guests that have the same UUID, leaves a Xenstore
    domain where it is, and ignores dead ``(null)`` domains on both hosts.
  - |
    ``migrate`` no longer reports ``skipped`` for a guest that has moved while
    OVSDB failed. A port keeps its ``binding:profile``.
  - |
    Under nova, a failed live migration no longer counts as a success if
    libvirt then fails too. After 30 s the instance goes to ERROR, and neither
    host is changed.
  - |
    A guest that has moved no longer starts a second time when its old host
    boots, and starts as before when it has come back. ``/etc/xen/auto`` is no
    longer edited: the hotplug script and hook refuse such a start.
  - |
    With the ``openvswitch`` firewall, guests on the target reach a moving
    guest during the copy, and those on the source at once after it.
  - |
    A move is refused if the target is in another segment of a routed network,
    or if its credentials cannot bind the port. A plain migration is also
    refused if the port's ``device_id`` names another instance. A NIC that is
    attached to a running guest takes no port from another host.
  - |
    A port follows a guest that arrives paused, and ends ACTIVE under OVN. Each
    of a trunk's subports is announced. A share that no move needs is ended,
    and a cancel no longer leaves a port without its active binding.
features:
  - |
    ``migrate`` takes several targets, and carries a guest's file and autostart
    along.
  - |
    A guest that is stopped on one host and started on another takes its ports
    along. ``xenbridge take-over GUEST`` takes them from a dead host.
upgrade:
  - |
    Run ``xenbridge install`` on each host. It puts back the entries in
    ``/etc/xen/auto.migrated``, and restarts libvirt's daemon once, for a new
    hook. Without systemd, restart that yourself. Upgrade a target before you
    migrate to it.
  - |
    A plain admin's port is now wired after the move, which takes a few
    seconds. To have it wired before, run ``openstack role add --user USER
    --project PROJECT service``. The device owner ``xenbridge:to=...`` is no
    longer used, and the daemon restores any that is left.
  - |
    With credentials, a guest no longer starts if its port is bound to a host
    that does not release it, or if it has left and its ports were bound here
    again by hand. Run the ``xenbridge take-over`` command that the refusal
    names.
