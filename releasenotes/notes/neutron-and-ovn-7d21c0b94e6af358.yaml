---
issues:
  - |
    Neutron's OVS agent silently ignores a bandwidth limit on a patch port. Set
    ``link_type = veth``, or the agent's ``qos_meter_bandwidth``. See
    ``docs/neutron.md``.
other:
  - |
    The plugin is tested against unmodified neutron 29 with its OVS agent, and
    against OVN 23.03.
