---
fixes:
  - |
    With credentials that could list agents but not every project's ports, live
    ports were called deleted, and ``gc --from-neutron`` unplugged them. A port
    now counts as deleted only if the credentials can see some port's binding.
