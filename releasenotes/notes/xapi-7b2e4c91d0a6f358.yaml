---
features:
  - |
    With ``xenapi_url`` set, the plugin gives each port a XAPI network and the
    instance's VM a VIF on it, for XCP-ng and XenServer pools. It hot-plugs,
    and follows a VM across rescue, resize and migration.
issues:
  - |
    The XAPI path has been tested only against a fake XAPI that was written
    from XAPI's source. It has not met a real pool.
