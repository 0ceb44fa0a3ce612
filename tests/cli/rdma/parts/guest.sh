#!/bin/bash
# Runs in the guest with Soft-RoCE. Leaves NAME.out, NAME.err and NAME.code in the directory $1 for each run of gpuenv, $2.
set -u
results=$1
mkdir -p /tmp/bin /tmp/far && cp "$2" /tmp/bin/gpuenv && cp "$results"/*.so* /tmp/far/ && cd /tmp || exit 1
install "$results/ssh.sh" /tmp/bin/ssh
export PATH=/tmp/bin:/usr/sbin:/usr/bin

record() {
    local name=$1 started=$SECONDS
    shift
    "$@" >"$results/$name.out" 2>"$results/$name.err"
    echo $? >"$results/$name.code"
    echo "$name: $((SECONDS - started)) s"
}

# Root may lock memory whatever the limit.
limited() { (ulimit -l 64 && exec setpriv --reuid=65534 --regid=65534 --clear-groups "$@"); }

record map gpuenv rdma --json
record doctor gpuenv doctor --json --require rdma-ports=2 --timeout 2m
record probe gpuenv verify rdma --json
record corrupted env LD_PRELOAD=/tmp/far/corrupter.so gpuenv verify rdma --json
record gpudirect env LD_LIBRARY_PATH=/tmp/far GPUS=1 gpuenv probe gpudirect '[{"device":"rxe0","port":1,"gid_index":1}]'

record write-bandwidth gpuenv rdma bench --loopback -n 5 --all-sizes
record read-bandwidth gpuenv rdma bench --json --loopback --op read -s 4K -D 2
record send-bandwidth gpuenv rdma bench --json --loopback --op send -n 20 -R
record atomic-bandwidth gpuenv rdma bench --json --loopback --op atomic -n 20 -d veth1
record atomic-latency gpuenv rdma bench --json --loopback --latency --op atomic -n 20

# The first client behaves as it does on a busy processor.
cat >/tmp/bin/ib_write_lat <<'WRAPPER'
#!/bin/bash
[[ $* == *127.0.0.1 && ! -e /tmp/disturbed ]] || exec /usr/bin/ib_write_lat "$@"
/usr/bin/ib_write_lat "$@" >/dev/null && echo 'Correlation coefficient r^2: 0.5 < 0.9' | tee /tmp/disturbed >&2
WRAPPER
chmod +x /tmp/bin/ib_write_lat
record write-latency gpuenv rdma bench --json --loopback --latency -n 20
record disturbed cat /tmp/disturbed

# Ends that are started by hand are also started again by hand, when the clock was disturbed.
for _ in 1 2 3; do
    rm -f "$results"/server.*
    record server gpuenv rdma bench --json --server -d rxe1 --latency --op send -n 20 &
    until grep -q ib_send_lat "$results/server.err" || [[ -e $results/server.code ]]; do sleep 0.5; done 2>/dev/null
    record send-latency gpuenv rdma bench --json --to 192.0.2.2 --latency --op send -n 20
    wait
    grep -q 'could not time' "$results/send-latency.out" || break
done

# The far host of ssh.sh has a perftest that claims another version.
cat >/tmp/far/ib_read_lat <<'WRAPPER'
#!/bin/sh
[ "$1" = --version ] && echo "Version: 1.23" && exit 1
exec /usr/bin/ib_read_lat "$@"
WRAPPER
chmod +x /tmp/far/ib_read_lat
record read-latency gpuenv rdma bench --json --to me@192.0.2.2 --ssh --latency --op read -n 20

record no-server gpuenv rdma bench --json --to 192.0.2.2 --timeout 3
record empty-gid gpuenv rdma bench --json --loopback -x 99
record limited-probe limited gpuenv verify rdma --json
record limited-bench limited gpuenv rdma bench --json --loopback

ip link set veth0 down
while grep -q ACTIVE /sys/class/infiniband/*/ports/1/state; do sleep 0.5; done
record down-map gpuenv rdma --json
record down-probe gpuenv verify rdma --json
record down-bench gpuenv rdma bench --json --loopback -d rxe0
pgrep -a '^ib_.*_(bw|lat)$' >"$results/left-behind" || true
