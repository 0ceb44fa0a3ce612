#!/bin/sh
# Runs a command in the test system: enter.sh BASE DIR inside|beside COMMAND...
#
# The system is DIR/upper laid over BASE. It has mount and process namespaces of its own, and no right to load modules,
# mount or reboot. Its /dev, /sys and /proc are plain directories; only a read-only procfs is mounted, below the last.
# `beside` runs the command outside the chroot, with the system at DIR/root.
set -eu
if [ $$ != 1 ]; then
    exec unshare --mount --pid --ipc --uts --fork --kill-child sh "$0" "$@"
fi
base=$1 directory=$2 where=$3
shift 3
root=$directory/root
mkdir -p "$root" "$directory/work" "$directory/upper/proc/.real"
mount -t overlay overlay -o "lowerdir=$base,upperdir=$directory/upper,workdir=$directory/work" "$root"
if [ "$where" = beside ]; then
    exec "$@"
fi
mount -t proc -o ro proc "$root/proc/.real"
for name in self mounts cpuinfo meminfo; do
    ln -sfn ".real/$name" "$root/proc/$name"
done
mount --bind -o ro "$GPUENV" "$root/usr/local/bin/gpuenv"
setpriv --bounding-set -sys_module,-sys_boot,-sys_admin,-sys_rawio,-sys_time,-net_admin --inh-caps -all \
    chroot "$root" env -i PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin HOME=/root "$@"
