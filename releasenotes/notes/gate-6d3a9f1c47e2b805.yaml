---
features:
  - |
    A guest's frames wait at a gate until neutron has wired and filtered its
    port. The gate never opens on a timeout. The finding ``gate-shut``, the
    step ``gate`` of ``xenbridge why`` and two sample alerts show it.
  - |
    ``link_type`` defaults to ``auto``: a veth under OVN, and a patch
    elsewhere. Patch links under OVN become veths while their guests run.
    ``link_type = patch`` under OVN is the warning ``patch-under-ovn``.
  - |
    With credentials, the hotplug script binds an unbound port, and refuses a
    port that is deleted or cannot be bound.
upgrade:
  - |
    Before the upgrade, run ``xenbridge check``, and fix each ``wrong-kind``
    and ``firewall-off``. The daemon now cuts off a guest that has no firewall.
  - |
    ``plug``, ``adopt`` and ``repair`` fail for a running guest whose port
    neutron does not filter within ``timeout``. With no daemon, the hotplug
    script refuses such a guest, so start the daemon with ``xenbridge install``.
  - |
    With the OVS agent, nova-compute and a remote XAPI host need neutron 23 or
    later. A caller that is not root needs the privsep helper for a trunk.
  - |
    A controller on the integration bridge is taken for neutron's OVS agent.
    With any other controller there, the gate stays shut.
  - |
    Under OVN, a running guest's unbound port is ``not-wired``, and no longer
    ``dead-vlan``.
security:
  - |
    Guests no longer run unfiltered after a reboot of the host, at their first
    start, while neutron's agent is down, or after a migration under OVN. With
    the daemon, the same holds after a restart of ovs-vswitchd.
fixes:
  - |
    Under OVN, ``why`` no longer calls a guest broken whose groups restrict
    egress. With the OVS agent, it sees that the flows to other hosts are lost.
