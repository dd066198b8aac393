---
fixes:
  - |
    ``migrate`` refuses two guests that have the same UUID, leaves a Xenstore
    domain where it is, and ignores dead ``(null)`` domains on both hosts.
  - |
    ``migrate`` no longer reports ``skipped`` for a guest that has moved while
    OVSDB failed. A port keeps its ``binding:profile``.
  - |
    Under nova, a failed live migration no longer counts as a success if
    libvirt then fails too. After 30 s the instance goes to ERROR, and neither
    host is changed.
