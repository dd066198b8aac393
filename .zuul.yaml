- job:
    name: os-vif-xenbridge-tempest-ovn
    parent: devstack-tempest
    description: |
      Tempest's network scenarios, with every guest behind an interim bridge.
    # Devstack and tempest have no branch "main". Without this, Zuul finds no
    # parent job for a change there, and leaves this job out with no message.
    override-checkout: master
    required-projects:
      - openstack/neutron
      - openstack/nova
      - openstack/os-vif
      - openstack/tempest
    irrelevant-files:
      - ^(docs|releasenotes|tests)/.*$
      - ^README\.md$
    vars:
      devstack_plugins:
        os-vif-xenbridge: https://{{ zuul.project.canonical_name }}
      tox_envlist: all
      tempest_test_regex: >-
        ^tempest\.(scenario\.test_(network_|security_groups_)|api\.compute\.servers\.test_attach_interfaces)

- job:
    name: os-vif-xenbridge-tempest-ovs
    parent: os-vif-xenbridge-tempest-ovn
    description: |
      The same, with neutron's OVS agent in place of OVN.
    vars:
      devstack_localrc:
        Q_AGENT: openvswitch
        Q_ML2_PLUGIN_MECHANISM_DRIVERS: openvswitch
        Q_ML2_TENANT_NETWORK_TYPE: vxlan
      devstack_services:
        ovn-controller: false
        ovn-northd: false
        ovs-vswitchd: false
        ovsdb-server: false
        q-agt: true
        q-dhcp: true
        q-l3: true
        q-meta: true
        q-ovn-agent: false
        q-ovn-metadata-agent: false

- job:
    name: os-vif-xenbridge-tox-mypy
    parent: openstack-tox
    description: |
      Strict mypy on the package.
    vars:
      tox_envlist: mypy

- job:
    name: os-vif-xenbridge-tox-functional
    parent: openstack-tox-functional-with-sudo
    description: |
      Real frames through a private Open vSwitch and the kernel's bridges.
    timeout: 3600

- project:
    check:
      jobs: &jobs
        - openstack-tox-pep8
        - openstack-tox-py310
        - openstack-tox-py311
        - openstack-tox-py313
        - openstack-tox-cover
        - os-vif-xenbridge-tox-mypy
        - os-vif-xenbridge-tox-functional
        - os-vif-xenbridge-tempest-ovn
        - os-vif-xenbridge-tempest-ovs
    gate:
      jobs: *jobs
