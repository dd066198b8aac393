# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# The demo, installed outside the checkout from a wheel and from a git URL; tox.
source tools/lib.sh

need_rig
need_packages git
need_venv packaging tox
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
git clone --quiet "$TOP" "$scratch/clone"
cd "$scratch" || exit

TOX_CONSTRAINTS_FILE=/dev/null "$VENV/bin/tox" --conf clone -q -e genconfig,releasenotes \
    >tox.log ||
    { cat tox.log && false; }
grep -q '^#ovsdb_connection' clone/etc/os-vif-xenbridge.conf.sample
version=$(sed -n 's/^version = //p' clone/setup.cfg)
grep -qx "$version" tox.log
grep -qF "os-vif-xenbridge ($version)" clone/debian/changelog

say "Installing as docs/install.md says"
# shellcheck disable=SC2016  # The backticks are Markdown.
steps=$(sed -n '/^python3 -m venv/,/^```/{/^```/!p}' clone/docs/install.md)
steps=${steps//\/opt\/xenbridge/$scratch/installed}
steps=${steps//\/usr\/local\/sbin/$scratch/sbin}
steps=${steps//xenbridge install/xenbridge install --root $scratch/root}
mkdir sbin
# What an earlier release has left in this clone must not be installed.
mkdir -p clone/build/lib/os_vif_xenbridge
touch clone/build/lib/os_vif_xenbridge/dead.py
(cd clone && PATH=$scratch/sbin:$VENV/bin:$PATH bash -ec "$steps" >../install.log)
[[ -z $(find installed -name dead.py) ]]
[[ -x root/etc/xen/scripts/vif-xenbridge ]]
installed/bin/pip uninstall --quiet --yes os-vif-xenbridge
installed/bin/pip wheel --quiet --no-deps ./clone
for source in ./*.whl "git+file://$scratch/clone"; do
    say "Installing from $source"
    installed/bin/pip install --quiet "$source"
    [[ $(installed/bin/xenbridge --version) == *" $version" ]]
    as_root installed/bin/xenbridge demo 2>complaints
    diff /dev/null complaints
    installed/bin/pip uninstall --quiet --yes os-vif-xenbridge
done
