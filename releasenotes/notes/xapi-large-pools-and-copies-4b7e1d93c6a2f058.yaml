---
upgrade:
  - |
    Under XAPI, a VM whose label differs from the given name is found by its
    ``nova_uuid`` only if it has the port's VIF, or runs on this member. Before
    you plug a new port for a halted VM that was renamed, restore its label, or
    name it by its own UUID.
security:
  - |
    Under XAPI, a clone or a restored backup of a VM could use the original's
    port. So could a VM that was reverted to a snapshot after its port went to
    another VM. A plug, ``xenbridge repair`` and the daemon now take the copied
    VIF away, and ``xenbridge check`` reports it as ``second-vm``.
fixes:
  - |
    Under XAPI, a plug and ``xenbridge check`` no longer read all of the pool's
    VMs. They took seconds in a pool with 2,000 VMs, and failed near 6,800.
  - |
    An unplug leaves no XAPI task behind, and no longer queues a request behind
    an earlier one. If it may not cancel the earlier one, its error names that
    task and the command that cancels it.
  - |
    A hot-plug or hot-unplug waits for a XAPI VM that is shutting down.
