---
features:
  - |
    ``xenbridge daemon`` keeps the host in line with neutron. It applies a new
    MTU, MAC address or trunk, repairs the ports of running guests, and reports
    a deleted port, a port that is bound elsewhere and a dead agent.
    ``xenbridge install`` installs and starts it.
  - |
    ``check``, ``repair``, ``list`` and ``show`` take ``--from-neutron``.
  - |
    Bandwidth limits and mirrors work with the default ``link_type``. A patch
    link becomes a veth when it gets either. The daemon does that, and so does
    nova-compute.
  - |
    The hotplug script hands its work to the daemon, so many guests can start
    at once.
  - |
    ``debug = true`` logs each change before it is applied.
upgrade:
  - |
    Run ``xenbridge install`` on each host with xl or libvirt guests. It
    replaces ``xenbridge-check.timer`` with ``xenbridge.service``, which writes
    the same metrics to the same file. Until then, each start of a guest is
    slower than before. To run without the daemon, use
    ``systemctl stop xenbridge`` and delete
    ``/etc/systemd/system/multi-user.target.d/xenbridge.conf``.
  - |
    ``plug --print`` names ``vif-xenbridge`` whenever that script is installed.
    A script that needs the interim bridge's name can take it from
    ``xenbridge show PORT -f value -c bridge``.
  - |
    On a host with credentials for neutron, the network's MTU wins over the one
    in a guest's file. Change the MTU in neutron.
  - |
    ``limit-on-patch`` is now an error if the guest is running.
  - |
    A caller of the plugin now starts the privsep helper when a port gets a
    bandwidth limit or a mirror. Nova-compute and root need no change. Give any
    other user the sudo rule from the installation guide.
  - |
    The fake XAPI is no longer in the package. It was never public.
fixes:
  - |
    Of two guests that start on one port at the same moment, exactly one gets
    it. Nova, the command and the script now share one lock for each port.
  - |
    Guests start when ``/var/log/xen`` is full, and when OVSDB pauses.
  - |
    ``check`` and the other commands report a stopped Open vSwitch at once.
  - |
    ``plug --from-neutron`` reads the port again if neutron's reply is lost, and
    ``--wait`` outlasts an error from neutron.
  - |
    ``adopt`` reads each guest's file once, and not once for every guest.
  - |
    ``xenbridge --version`` shows the true version.
