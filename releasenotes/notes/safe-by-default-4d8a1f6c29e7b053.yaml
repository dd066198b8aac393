---
upgrade:
  - |
    Run ``xenbridge install`` and then ``xenbridge repair`` on each host. The
    first adds a hook to Xen's scripts. The second gives existing Linux bridge
    and hybrid ports their iptables rules, and converts ports of the wrong
    kind. Until then, ``check`` reports ``no-host-rules`` or ``wrong-kind``.
    Under nova, a restart of nova-compute adds the rules.
  - |
    ``xenbridge unplug`` skips a port that a running guest uses, and no longer
    asks at a terminal. Add ``--force`` to scripts that unplug such ports.
  - |
    Linux bridge and hybrid ports need ``iptables`` on the host. The three
    rules that the manual asked for do no harm, and can be deleted.
  - |
    ``OS_*`` variables now override a cloud that is named by ``--os-cloud`` or
    ``OS_CLOUD``, as with the ``openstack`` command. Unset those that are
    meant for another cloud.
  - |
    A guest's line, or ``plug`` flags, with bridges that contradict neutron's
    firewall are refused. Use the line that the error prints.
security:
  - |
    On a host with the ``iptables_hybrid`` firewall, a port that was plugged
    without its ``qbr`` bridge had no security groups. The kind of a port now
    comes from neutron or from the host.
  - |
    After a crash of the host, a row in OVSDB could put a new guest on the
    network of an earlier guest with the same domid. Such rows are now removed
    before the guest runs.
  - |
    A guest on a Linux bridge or hybrid port could fill the host's conntrack
    table, and reach its services by broadcast. A plug now adds the iptables
    rules that prevent this. ``check``, ``status`` and ``why`` report what
    leaves security groups open.
  - |
    ``adopt --from-neutron`` no longer takes another instance's port that has
    the same MAC address. The hotplug script refuses a clone of a guest whose
    devices are on the integration bridge.
  - |
    A running guest that got a new uplink had no security groups for a moment,
    between the agent's tag and its flows. The plug now keeps the guest cut
    off until the flows are there, for up to 10 s.
fixes:
  - |
    Every command accepts a port id or its start, a guest's name, UUID or
    domid, a MAC address or a device. A word with two meanings is refused.
  - |
    ``repair`` puts a running guest's devices back on a deleted interim bridge.
  - |
    ``gc`` keeps a port whose guest starts while it works. With
    ``--from-neutron`` it removes a port only if neutron says that it is gone.
  - |
    An unplug waits for a VM that XAPI is starting, and leaves no NIC in it.
  - |
    The hotplug script checks a new port's MAC address with neutron if it has
    credentials, and accepts a guest that xl restarts with ``rename-restart``.
  - |
    ``plug --from-neutron`` gives a port with no device owner ``compute:xen``.
  - |
    A guest that receives a mirror gets every frame of tagged VLANs.
  - |
    Nova's logging options, such as ``use_journal``, no longer stop the privsep
    helper.
  - |
    ``why`` no longer calls a port broken if OVN or the agent answers its DHCP.
