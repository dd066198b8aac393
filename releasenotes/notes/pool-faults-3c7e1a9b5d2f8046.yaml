---
security:
  - |
    Under XAPI, a NIC that another VM was given on a port's ``xbr...`` network
    reached that port's guest past its security groups. The daemon, ``repair``
    and a plug now disable or remove it.
fixes:
  - |
    A plug no longer moves the NIC of a VM that HA protects, which made the
    whole pool overcommitted. It is refused with the cause. A plug also waits
    for ``migrate_send``, as for any other migration.
