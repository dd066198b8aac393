---
features:
  - |
    Each plug and unplug that changes something logs one line at INFO, with
    the port, the instance, what changed and how long it took. The command
    writes these to ``--log-file``.
upgrade:
  - |
    Restart nova-compute after upgrading, since the module that its privsep
    helper loads has moved.
fixes:
  - |
    The command's privsep helper no longer writes to nova's ``log_dir`` or
    ``log_file``. If it has left a file there that root owns, remove it or
    give it to nova's user.
  - |
    A failed plug that was moving a port off a trunk now puts the trunk's
    bridge back with its ports.
