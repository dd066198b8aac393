# shellcheck shell=bash
#
# Build, install, upgrade and purge the packages, in a Debian 13 root.
source tools/debian.sh

need_rig
need_releases
need_dev_venv
need_debs
say "Running lintian, and apt install"
in_debian 'lintian --fail-on error,warning clone/dist/*.deb
    apt-get download nova-compute-kvm
    apt-get install -y --reinstall ./clone/dist/*.deb ethtool iproute2 iputils-ping'
XENBRIDGE_DEBIAN=$DEBIAN/root pytest_in_sandbox -q tests/debian "$@"
