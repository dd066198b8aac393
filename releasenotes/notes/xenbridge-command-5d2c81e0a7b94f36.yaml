---
features:
  - |
    The ``xenbridge`` command lists, checks and repairs a host's wiring, moves
    running guests behind interim bridges, removes orphans, and plugs NICs on
    hosts that are run with xl or libvirt. See ``docs/cli.md``.
