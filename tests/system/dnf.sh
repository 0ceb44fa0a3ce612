#!/bin/sh
# Turns the system into one that real dnf manages, with stand-ins for Rocky's, NVIDIA's and DOCA's repositories in
# /srv, to be served at URL: dnf.sh URL
set -eu
url=$1
mkdir -p /etc/rpm /etc/yum.repos.d /etc/dnf/vars /etc/dnf/plugins
printf '%%_dbpath /var/lib/rpm\n%%_gpg_name stand-in\n%%__gpg /usr/bin/gpg\n' >/etc/rpm/macros
echo 9 >/etc/dnf/vars/releasever
printf '[main]\nreleasever=9\nmodule_platform_id=platform:el9\n' >/etc/dnf/dnf.conf
printf '[main]\nenabled=1\nlocklist=/etc/dnf/plugins/versionlock.list\n' >/etc/dnf/plugins/versionlock.conf
touch /etc/dnf/plugins/versionlock.list
printf '[main]\nenabled=0\n' >/etc/dnf/plugins/local.conf
: >/var/lib/dpkg/status
gpg --batch --quiet --passphrase '' --quick-generate-key stand-in rsa2048

# package NAME VERSION RELEASE HEADER [PAYLOAD...]: adds it to the spec that `publish` builds.
package() {
    printf '%%package -n %s\nVersion: %s\nRelease: %s\nSummary: -\nAutoReq: no\n%s\n' "$1" "$2" "$3" "$4"
    name=$1
    shift 4
    printf '%%description -n %s\n%%files -n %s\n' "$name" "$name"
    if [ $# != 0 ]; then
        printf '%%post -n %s -p <lua>\nos.execute("sh /stand-ins/payload.sh %s")\n' "$name" "$*"
    fi
} >>/tmp/packages

# with_source NAME RELEASE: gives the last package the source of a kernel module. One package of a spec can have it.
with_source() {
    printf '%%install\nsh /stand-ins/payload.sh source %%{buildroot}/usr/src/%s-%s %s %s\n' "$1" "$2" "$1" "$2" >>/tmp/packages
    sed -i "s|^%files -n $name\$|&\n/usr/src/$1-$2|" /tmp/packages
}

publish() {
    printf 'Name: all\nVersion: 1\nRelease: 1\nSummary: -\nLicense: none\n%%description\n' | cat - /tmp/packages >/tmp/all.spec
    rpmbuild --quiet -bb --define "_rpmdir $1" /tmp/all.spec
    rm /tmp/packages
    createrepo_c --quiet "$1"
}

for name in gcc gcc-c++ make elfutils-libelf-devel dkms tar xz perl pciutils lsof tcl tk gcc-gfortran rpm-build patch \
    kernel-rpm-macros python3-devel libtool autoconf automake dnf-plugins-core python3-dnf-plugin-versionlock epel-release; do
    package "$name" 1 1 ''
done
package kernel-devel 1 1 "Provides: kernel-devel-$(cat /proc/sys/kernel/osrelease)"
publish /srv/rocky
printf '[rocky]\nname=Rocky\nbaseurl=%s/rocky\ngpgcheck=0\n' "$url" >/etc/yum.repos.d/rocky.repo

nvidia=/srv/nvidia/rhel9/x86_64
for release in 535.230.02 535.261.03; do
    package nvidia-driver "$release" 1.el9 'Epoch: 3'
    package nvidia-driver-cuda "$release" 1.el9 'Epoch: 3' libraries "$release"
    package kmod-nvidia-open-dkms "$release" 1.el9 'Epoch: 3' modules "$release" open
    with_source nvidia-open "$release"
    publish "$nvidia"
done
package nvidia-fabric-manager 535.230.02 1 '' nvidia-fabric-manager
package cuda-toolkit-12-2 12.2.2 1 '' cuda 12.2
for toolkit in 12.2 12.9; do
    package libnccl 2.27.3 "1+cuda$toolkit" '' nccl 2.27.3 "$toolkit"
    package libnccl-devel 2.27.3 "1+cuda$toolkit" ''
    publish "$nvidia"
done
printf '[cuda]\nname=CUDA\nbaseurl=%s/nvidia/rhel9/x86_64\ngpgcheck=0\n' "$url" >"$nvidia/cuda-rhel9.repo"

# The driver's packages are hidden until their stream is enabled.
{
    printf -- '---\ndocument: modulemd\nversion: 2\ndata:\n  name: nvidia-driver\n  stream: 535-open\n  version: 1\n'
    printf '  context: abcdef01\n  arch: x86_64\n  summary: s\n  description: d\n  license:\n    module: [MIT]\n'
    printf '  artifacts:\n    rpms:\n'
    rpm -qp --queryformat '    - %{name}-%{epochnum}:%{version}-%{release}.%{arch}\n' "$nvidia"/x86_64/*nvidia*.rpm
    printf '...\n'
} >/tmp/modules.yaml
modifyrepo_c --mdtype=modules /tmp/modules.yaml "$nvidia/repodata"

doca=/srv/doca/3.2.1/rhel9/x86_64
package doca-ofed 3.2.1 044000 '' ofed OFED-internal-25.10-1.7.1
publish "$doca"
rpmsign --addsign "$doca"/x86_64/*.rpm >/dev/null
createrepo_c --quiet "$doca"
mkdir /srv/doca/public_keys
gpg --export --armor >/srv/doca/public_keys/nvidia-doca-rpm-gpg-public-key.asc
gpg --export --armor >"$doca/GPG-KEY-Mellanox.pub"
