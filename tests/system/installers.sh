#!/bin/sh
# Makes stand-ins for the files that NVIDIA serves, in /srv/mirror, and for the programs that need a running system.
# Each installer takes only flags that the real one documents.
set -eu
mkdir -p /srv/mirror
cd /srv/mirror

# refusing PATTERN: the start of a script that logs its call and refuses any other argument.
refusing() {
    cat <<END
#!/bin/sh
set -e
echo "\$(basename "\$0") \$*" >>/calls
if [ -e /fail-installer ]; then echo 'ERROR: no space left on device'; exit 1; fi
for flag; do case \$flag in $1) ;; *) echo "unknown option \$flag"; exit 2 ;; esac; done
END
}

for version in 535.261.03 580.196.07; do
    flavour='-m=kernel-open'
    if [ "${version%%.*}" -ge 560 ]; then flavour='--kernel-module-type=open|--kernel-module-type=proprietary'; fi
    {
        cat <<END
if [ "\$1 \$2" = '--extract-only --target' ]; then
    mkdir "\$3" || exit 1
    for directory in kernel kernel-open; do sh /stand-ins/payload.sh source "\$3/\$directory" nvidia $version; done
    exit
fi
END
        refusing "--silent|--dkms|--no-opengl-files|--no-kernel-modules|--no-nouveau-check|$flavour"
        cat <<END
sh /stand-ins/payload.sh libraries $version
printf '#!/bin/sh\n' >/usr/bin/nvidia-uninstall
chmod +x /usr/bin/nvidia-uninstall
case \$* in
*--no-kernel-modules*) ;;
*=kernel-open* | *=open*) sh /stand-ins/payload.sh modules $version open ;;
*) sh /stand-ins/payload.sh modules $version proprietary ;;
esac
END
    } >"NVIDIA-Linux-x86_64-$version.run"
done

{
    refusing '--silent|--toolkit|--toolkitpath=/usr/local/cuda-12.2|--no-man-page|--override'
    echo 'sh /stand-ins/payload.sh cuda 12.2'
} >cuda_12.2.2_535.104.05_linux.run

for os in ubuntu22.04 rhel9.4; do
    name=MLNX_OFED_LINUX-24.10-4.1.4.0-$os-x86_64
    mkdir "$name"
    {
        refusing "--without-fw-update|--force|--add-kernel-support|--skip-repo|--distro|$os"
        echo 'sh /stand-ins/payload.sh ofed MLNX_OFED_LINUX-24.10-4.1.4.0'
    } >"$name/mlnxofedinstall"
    chmod +x "$name/mlnxofedinstall"
    mkdir -p "$name/DEBS" /tmp/ofed/DEBIAN
    sh /stand-ins/payload.sh source /tmp/ofed/usr/src/mlnx-ofed-kernel-24.10 mlnx-ofed-kernel 24.10
    printf 'Package: mlnx-ofed-kernel-dkms\nVersion: 24.10\nArchitecture: all\nMaintainer: none\nDescription: stand-in\n' \
        >/tmp/ofed/DEBIAN/control
    dpkg-deb --build -Znone /tmp/ofed "$name/DEBS" >/dev/null
    tar -czf "$name.tgz" "$name"
done

# An empty module with the layout of GDRCopy's source, whose Makefile also goes by PWD and KVER.
mkdir -p gdrcopy-2.5/src/gdrdrv
printf '#include <linux/module.h>\nMODULE_LICENSE("Dual MIT/GPL");\n' >gdrcopy-2.5/src/gdrdrv/gdrdrv.c
printf '#if __has_include("/fail-build")\n#error this kernel is too new\n#endif\n' >>gdrcopy-2.5/src/gdrdrv/gdrdrv.c
cat >gdrcopy-2.5/src/gdrdrv/Makefile <<'END'
ifneq ($(KERNELRELEASE),)
obj-m := gdrdrv.o
else
all: ; $(MAKE) -C /lib/modules/$(KVER)/build M=$(PWD) modules
endif
END
cat >gdrcopy-2.5/Makefile <<'END'
lib_install: ; mkdir -p $(prefix)/include $(prefix)/lib && touch $(prefix)/include/gdrapi.h && \
    $(CC) -xc /dev/null -shared -Wl,-soname,libgdrapi.so.2 -o $(prefix)/lib/libgdrapi.so.2
END
tar -czf gdrcopy-2.5.tar.gz gdrcopy-2.5

for program in systemctl rmmod update-initramfs dracut crb; do
    printf '#!/bin/sh\necho "%s $*" >>/calls\n! [ -e "/fail-%s-$*" ]\n' "$program" "$program" >"/usr/local/sbin/$program"
    chmod +x "/usr/local/sbin/$program"
done
cat >/usr/local/sbin/modprobe <<'END'
#!/bin/sh
if [ "$1" = --dry-run ]; then exec /usr/sbin/modprobe "$@"; fi
echo "modprobe $*" >>/calls
END
chmod +x /usr/local/sbin/modprobe
