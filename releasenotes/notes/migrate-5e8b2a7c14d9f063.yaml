---
features:
  - |
    ``xenbridge migrate GUEST HOST`` moves a running xl or libvirt guest with
    its neutron ports, and ``xenbridge migrate --all HOST`` empties a host.
  - |
    After a plain ``xl migrate`` or ``virsh migrate``, the daemons bind the
    guest's ports to the new host and unplug them on the old one.
upgrade:
  - |
    The daemon now changes ports in neutron, to finish or undo a migration.
    Scripts that run ``openstack port set --host`` and ``xenbridge unplug``
    after a migration keep working, and are no longer needed.
  - |
    On a host with credentials for neutron, ``xl migrate`` to that host fails
    while neutron does not answer. The guest runs on at the source, where it
    has a network.
