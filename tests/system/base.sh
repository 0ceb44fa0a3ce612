#!/bin/sh
# Makes the Debian 12 that the system tests start from: base.sh DIR
set -eu
base=$1
packages=build-essential,dkms,kmod,xz-utils,patch,perl,pciutils,lsof,libxml2,ca-certificates,linux-headers-amd64
for_stand_ins=apt-utils,gpg,gpg-agent,dnf,dnf-plugins-core,createrepo-c,rpm
rm -rf "$base.part"
unshare --mount mmdebstrap --quiet --mode=root --skip=chroot/mount,cleanup/apt/lists --variant=apt \
    --components=main,contrib,non-free,non-free-firmware --include="$packages,$for_stand_ins" \
    --aptopt='Acquire::Check-Valid-Until "false"' --aptopt='Acquire::Check-Date "false"' \
    --aptopt='Acquire::Languages "none"' --dpkgopt=force-unsafe-io bookworm "$base.part"
printf '#!/bin/sh\nexit 101\n' >"$base.part/usr/sbin/policy-rc.d"
chmod +x "$base.part/usr/sbin/policy-rc.d"
touch "$base.part/usr/local/bin/gpuenv"
for modules in "$base.part"/usr/lib/modules/*; do
    touch "$modules/modules.dep" "$modules/modules.order" "$modules/modules.builtin" "$modules/modules.builtin.modinfo"
done
mv "$base.part" "$base"
