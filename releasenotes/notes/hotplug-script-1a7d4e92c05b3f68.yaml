---
features:
  - |
    Under xl and libvirt, a guest's configuration can name its neutron port.
    ``xenbridge install`` adds the hotplug script ``vif-xenbridge``, which plugs
    the port whenever the guest starts, and ``xenbridge plug --hotplug --print``
    prints the line for it.
  - |
    With the extra ``[neutron]``, ``plug``, ``adopt`` and ``gc`` take
    ``--from-neutron``.
  - |
    ``xenbridge adopt`` takes single guests and ``--undo``, and prints what
    makes each adoption last.
upgrade:
  - |
    The command also reads ``/etc/xenbridge/xenbridge.conf``. With
    ``ovsdb_connection`` unset, it uses Open vSwitch's stock socket if it can.
  - |
    Once guests use ``vif-xenbridge``, an edit of Xen's ``vif-openvswitch`` for
    the MTU is no longer needed.
  - |
    A TLS file that cannot be loaded is refused with the other options, and no
    longer at the first connection.
fixes:
  - |
    An adopted guest could be left without a network, if neutron's agent tagged
    its device just as it was moved.
  - |
    ``xenbridge status`` fails while Open vSwitch is stopped.
