---
upgrade:
  - |
    Under ``xenbridge.XenDriver``, a refused rebuild used to take away the
    instance's allocation in placement. If you have such an instance, hard-reboot
    it, and then run ``nova-manage placement heal_allocations --instance UUID``.
  - |
    A refused unshelve used to leave the instance's directory below
    ``instances_path``. Remove it if the instance is still ``SHELVED_OFFLOADED``.
  - |
    ``xenbridge.XenDriver`` does not start if ``[libvirt] snapshot_image_format``
    is ``vmdk`` or ``vdi``, because an instance shelved in such a format could not
    be unshelved on Xen. Remove the option, or set it to ``qcow2`` or ``raw``.
critical:
  - |
    When ``xenbridge.XenDriver`` refused a boot, nova deleted any volume that was
    given with ``delete_on_termination``. The volume is now kept.
fixes:
  - |
    On Xen, a refused rebuild, rescue, hard reboot, unshelve, evacuation or
    migration from KVM leaves the instance, its disks and its allocation as they
    were. The instance's owner can read the reason in the action log.
  - |
    On Xen, a rescue image with ``hw_rescue_bus`` or ``hw_rescue_device``
    boots as the first disk. It used to boot the instance's own disk.
  - |
    Nova's power sync no longer stops a Xen guest that is rebooting itself.
  - |
    A Xen guest's ``console.log`` is cut back to its newest 1 MiB whenever it
    takes more than 2 MiB of disk.
  - |
    Both compute drivers undo a failed attach or start, whatever the exception.
  - |
    With ``virt_type = xen``, nova-compute exits with one line that says what to
    set.
