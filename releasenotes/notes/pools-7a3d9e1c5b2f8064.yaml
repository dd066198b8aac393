---
features:
  - |
    ``xenbridge pool setup`` gives a whole XCP-ng pool neutron's networks from
    one control machine. A VM's tags choose its security groups. Migration, HA
    and auto-start then need no command.
  - |
    The finding ``unfiltered`` reports a VM that a restore has put on an
    ordinary XAPI network.
upgrade:
  - |
    A pool that was set up for release 2.0 must be converted with ``xenbridge
    pool setup``: see ``docs/pool.md``. Do that with the upgrade. The daemon of
    a single member no longer plugs ports after a reboot or follows a VM, and
    ``plug --from-neutron`` no longer prepares a move.
