---
features:
  - |
    A devstack plugin installs the package, configures nova-compute, and
    removes the wiring again on ``unstack.sh`` and ``clean.sh``.
