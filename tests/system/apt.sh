#!/bin/sh
# Makes signed stand-ins for Ubuntu's, NVIDIA's and DOCA's apt repositories in /srv, to be served at URL: apt.sh URL
set -eu
url=$1
gpg --batch --quiet --passphrase '' --quick-generate-key stand-in ed25519
gpg --export >/usr/share/keyrings/stand-in.gpg

# package NAME VERSION DEPENDS [PAYLOAD...]: builds it in the working directory, with the files in /tmp/package.
package() {
    name=$1 version=$2 depends=$3
    shift 3
    mkdir -p /tmp/package/DEBIAN
    printf 'Package: %s\nVersion: %s\nArchitecture: all\nMaintainer: none\nDescription: stand-in\nDepends: %s\n' \
        "$name" "$version" "${depends:-dash}" >/tmp/package/DEBIAN/control
    printf '#!/bin/sh\nsh /stand-ins/payload.sh %s\n' "${*:-$name}" >/tmp/package/DEBIAN/postinst
    chmod +x /tmp/package/DEBIAN/postinst
    dpkg-deb --build -Znone /tmp/package "${name}_$version.deb" >/dev/null
    rm -r /tmp/package
}

# with_source NAME RELEASE: gives the next package the source of a kernel module.
with_source() {
    sh /stand-ins/payload.sh source "/tmp/package/usr/src/$1-$2" "$1" "$2"
}

# publish [OPTION...]: the options are apt-ftparchive's.
publish() {
    apt-ftparchive packages . >Packages 2>/dev/null
    apt-ftparchive "$@" release . | gpg --clearsign >InRelease
}

enter() {
    mkdir -p "$1"
    cd "$1"
}

# Fabric Manager lags behind the newest 580. The proprietary 580 and all of 535 only lead to another branch.
enter /srv/ubuntu
for release in 580.82.07 580.126.20 595.71.05; do
    branch=${release%%.*} full=$release-0ubuntu1
    package "libnvidia-compute-$branch-server" "$full" '' libraries "$release"
    # As in Ubuntu, dkms.conf and the source are in two packages.
    with_source nvidia-srv "$release"
    mv "/tmp/package/usr/src/nvidia-srv-$release/dkms.conf" /tmp
    package "nvidia-kernel-common-$branch-server" "$full" ''
    install -D -t "/tmp/package/usr/src/nvidia-srv-$release" /tmp/dkms.conf
    package "nvidia-dkms-$branch-server-open" "$full" "nvidia-kernel-common-$branch-server (= $full)" modules "$release" open
    package "nvidia-utils-$branch-server" "$full" "libnvidia-compute-$branch-server (= $full)"
    package "nvidia-headless-$branch-server-open" "$full" "nvidia-dkms-$branch-server-open"
done
package nvidia-headless-580-server 580.82.07-0ubuntu1 nvidia-dkms-595-server-open
package nvidia-dkms-580-server 580.82.07-0ubuntu1 nvidia-dkms-595-server-open
package nvidia-driver-535 535.230.02-0ubuntu1.22.04.1 nvidia-dkms-595-server-open
package nvidia-fabricmanager-580 580.82.07-0ubuntu1 ''
package nvidia-fabricmanager-595 595.71.05-0ubuntu1 ''
publish -o APT::FTPArchive::Release::Origin=Ubuntu
echo "deb [signed-by=/usr/share/keyrings/stand-in.gpg] $url/ubuntu ./" >/etc/apt/sources.list

enter /srv/nvidia/ubuntu2204/x86_64
package cuda-toolkit-12-2 12.2.2-1 '' cuda 12.2
for toolkit in 12.2 12.9; do
    package libnccl2 "2.27.3-1+cuda$toolkit" '' nccl 2.27.3 "$toolkit"
    package libnccl-dev "2.27.3-1+cuda$toolkit" "libnccl2 (= 2.27.3-1+cuda$toolkit)"
done
for release in 535.230.02 535.261.03; do
    package nvidia-driver-535 "$release-0ubuntu1" '' libraries "$release"
    package nvidia-kernel-open-535 "$release-0ubuntu1" '' modules "$release" open
    package cuda-drivers-535 "$release-1" "nvidia-driver-535 (>= $release)"
done
package nvidia-fabricmanager-535 535.230.02-1 ''
for release in 590.48.01 595.58.03; do
    package libnvidia-compute "$release-1ubuntu1" '' libraries "$release"
    package nvidia-dkms-open "$release-1ubuntu1" '' modules "$release" open
    package nvidia-fabricmanager "$release-1ubuntu1" ''
done
publish

enter /srv/doca/3.2.1/ubuntu22.04/x86_64
package doca-ofed 3.2.1-044000 '' ofed OFED-internal-25.10-1.7.1
publish

enter /srv/doca/3.3.0/ubuntu22.04/x86_64
with_source mlnx-ofed-kernel 26.01
package mlnx-ofed-kernel-dkms 26.01-1 ''
package doca-ofed 3.3.0-088000 mlnx-ofed-kernel-dkms ofed OFED-internal-26.01-1.0.0
publish

enter /srv/mirror
gpg --export >nvidia-doca-debian-gpg-public-key.gpg
gpg --export --armor >GPG-KEY-Mellanox.pub
mkdir -p /tmp/package/etc/apt/sources.list.d
echo "deb [signed-by=/usr/share/keyrings/stand-in.gpg] $url/nvidia/ubuntu2204/x86_64/ /" \
    >/tmp/package/etc/apt/sources.list.d/cuda-ubuntu2204-x86_64.list
package cuda-keyring 1.1-1 ''
mv cuda-keyring_1.1-1.deb cuda-keyring_1.1-1_ubuntu2204_x86_64.deb

local_name=cuda-repo-ubuntu2204-12-4-local
enter /tmp/local
package cuda-toolkit-12-4 12.4.1-1 '' cuda 12.4
publish
gpg --export >cuda-0123ABCD-keyring.gpg
enter /srv/mirror
mkdir -p /tmp/package/var /tmp/package/etc/apt/sources.list.d
mv /tmp/local "/tmp/package/var/$local_name"
echo "deb [signed-by=/usr/share/keyrings/cuda-0123ABCD-keyring.gpg] file:///var/$local_name /" \
    >/tmp/package/etc/apt/sources.list.d/cuda-ubuntu2204-12-4-local.list
package "$local_name" 12.4.1-550.54.15-1 ''
mv "${local_name}_12.4.1-550.54.15-1.deb" "${local_name}_12.4.1-550.54.15-1_amd64.deb"
