---
features:
  - |
    ``xenbridge unplug --instance ID`` unplugs every port of an instance.
  - |
    ``ovsdb_tls_ciphers`` sets the ciphers offered to OVSDB. XCP-ng needs it.
  - |
    ``xenbridge status`` and the log name misspelt options. Under XAPI,
    ``status`` and ``check`` report an integration bridge that fails open.
upgrade:
  - |
    Interim bridges forward STP, 802.1X, LLDP and CDP, and OVS ones LACP too.
    A bridge gets this at its next plug.
  - |
    ``xenbridge gc`` refuses a list that is cut short, or lacks any port on
    which a guest runs here.
  - |
    ``xenbridge plug`` keeps a plugged port's name, MTU and bridges unless
    they are given.
security:
  - |
    A plug moves a device only if it is surely the port's. Two NICs with one
    MAC address, or a domid that was used again, could put a guest on another
    network. A plug for one instance is refused while another runs on the port.
fixes:
  - |
    A running guest keeps its network when its port moves to another bridge,
    and when a plug fails because XAPI hangs or ``timeout`` is short.
  - |
    A plug waits for a VM that XAPI is starting, and a forced unplug cancels
    the clean one first.
  - |
    Both sides of a ``fork`` can use the plugin, an interrupted call does not
    block later ones, and any instance name can be plugged.
