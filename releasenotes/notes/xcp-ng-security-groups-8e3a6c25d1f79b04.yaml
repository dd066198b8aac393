---
features:
  - |
    A XAPI pool without nova can keep its VMs behind security groups. After a
    host's reboot, the daemon plugs the ports again. To move a VM, run
    ``xenbridge plug --from-neutron`` for the new member, and migrate it. The
    daemons then bind the port there, and unplug it on the old member. For
    this, ``[DEFAULT] host`` must be the member's name in XAPI.
fixes:
  - |
    The XCP-ng page now connects neutron's agent to dom0 through SSH. With
    OVSDB alone, the agent's ``openvswitch`` firewall cannot write its rules.
