#!/bin/bash
# Sets faults through the environment on a real GPU node, and holds doctor's verdict against a real program.
# Usage: bench/faults.sh GPUENV [PATTERN], where the pattern picks faults by name. Each file in bench/faults/ adds more.
# Needs a healthy node with nvcc, NCCL, nvidia-smi and python3; it changes nothing there.
set -u
gpuenv=$(realpath "${1:?usage: bench/faults.sh GPUENV [PATTERN]}")
only=${2:-.}
cuda=${CUDA_HOME:-/usr/local/cuda}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
disagreements=0

cat >"$work/job.cu" <<'CUDA'
#include <cstdio>
#include <nccl.h>
#define CUDA(call) if (cudaError_t e = call) { printf("CUDA error %d: %s\n", e, cudaGetErrorString(e)); return 1; }
#define NCCL(call) if (ncclResult_t e = call) { printf("NCCL: %s\n", ncclGetErrorString(e)); return 1; }
__global__ void fill(int *value) { *value = 42; }
int main() {
    int *on_gpu, got = 0;
    ncclUniqueId id;
    ncclComm_t comm;
    CUDA(cudaMalloc(&on_gpu, 2 * sizeof got));
    fill<<<1, 1>>>(on_gpu);
    NCCL(ncclGetUniqueId(&id));
    NCCL(ncclCommInitRank(&comm, 1, id, 0));
    NCCL(ncclAllReduce(on_gpu, on_gpu + 1, 1, ncclInt, ncclSum, comm, 0));
    CUDA(cudaMemcpy(&got, on_gpu + 1, sizeof got, cudaMemcpyDeviceToHost));
    printf("all-reduce gave %d\n", got);
    return got != 42;
}
CUDA
"$cuda/bin/nvcc" -arch=native -o "$work/job" "$work/job.cu" -lnccl || exit 2

# within SHELL-CODE COMMAND...: runs the command with the fault's variables, after that code.
within() {
    env "${variables[@]}" bash -c "$1"$'\n''exec "$@"' bash "${@:2}"
}

# Prints the ids of doctor's failures and warnings on one line, and the first fix of the first of them on the next.
diagnose() {
    within "$1" "$gpuenv" doctor --json ${target:+--for "$target"} | python3 -c '
import json, sys
raised = [one for one in json.load(sys.stdin)["findings"] if one["status"] in ("fail", "warn")]
print(*sorted({one["id"] for one in raised}))
print(*(raised[0]["fix"][:1] if raised else []))'
}

# try NAME EXPECTED-IDS PROGRAM [VARIABLE=VALUE]...: the program must fail exactly where doctor raises those ids alone.
# These variables, set for one call, change that:
#   setup=CODE  is shell code that runs before the program and before doctor, such as a ulimit.
#   target=FILE is what doctor gets with --for.
#   runs=yes    says that the program still runs, as it does where a setting is ignored.
#   cure=yes    runs doctor's first fix in a shell. The program must then run, and doctor must raise nothing.
try() {
    local name=$1 expected=$2 program=$3 variables=("${@:4}") said code ids fix left agrees=yes cured=
    [[ $name =~ $only ]] || return 0
    said=$(within "${setup-}" timeout -s KILL 60 "$program" 2>&1 </dev/null | tr -d '\0'; exit "${PIPESTATUS[0]}")
    code=$?
    { read -r ids && read -r fix; } < <(diagnose "${setup-}") || ids="no report"
    local should_run=$((${#expected} == 0))
    [[ ${runs-} ]] && should_run=1
    if [[ $ids != "$expected" ]] || (((code == 0) != should_run)); then
        agrees=NO
    elif [[ ${cure-} && $expected ]]; then
        cured="\`$fix\`: cures"
        { read -r left && read -r _; } < <(diagnose "${setup-}"$'\n'"$fix") || left="no report"
        if [[ $left ]] || ! within "${setup-}"$'\n'"$fix" timeout -s KILL 60 "$program" &>/dev/null </dev/null; then
            cured="\`$fix\`: DOES NOT CURE $left" agrees=NO
        fi
    fi
    [[ $agrees == yes ]] || disagreements=$((disagreements + 1))
    said=$(grep '[a-z]' <<<"$said" | tail -n 1 | cut -c 1-90)
    echo "| $name | exit $code: $said | ${ids:-nothing} | $cured | $agrees |"
}

first_on_path() {
    echo "LD_LIBRARY_PATH=$1${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
}

for library in cuda nvidia-ml; do
    mkdir "$work/$library"
    ln -s "$cuda/lib64/stubs/lib$library.so" "$work/$library/lib$library.so.1"
done

echo "| Node | Program | doctor raises | Its fix | Agree |"
echo "|---|---|---|---|---|"
try "healthy" "" "$work/job"
cure=yes try "stub libcuda" driver.stub "$work/job" "$(first_on_path "$work/cuda")"
cure=yes try "stub NVML" driver.stub nvidia-smi "$(first_on_path "$work/nvidia-ml")"
compat=$(realpath "$cuda/compat/libcuda.so.1" 2>/dev/null)
loaded=$(cat /sys/module/nvidia/version)
if [[ -f $compat ]] && ! printf '%s\n' "$loaded" "${compat##*.so.}" | sort -C -V; then
    cure=yes try "stale compat libcuda" driver.compat "$work/job" "$(first_on_path "$cuda/compat")"
else
    echo "| stale compat libcuda | not run: $cuda/compat holds none older than the driver | | | |"
fi
for devices in "" -1 99 0,0 GPU-ffffffff; do
    cure=yes try "CUDA_VISIBLE_DEVICES=$devices" gpu.hidden "$work/job" "CUDA_VISIBLE_DEVICES=$devices"
done
try "CUDA_VISIBLE_DEVICES=0,99" "" "$work/job" CUDA_VISIBLE_DEVICES=0,99
cure=yes try "NCCL_SOCKET_IFNAME=nosuch0" nccl.interface "$work/job" NCCL_SOCKET_IFNAME=nosuch0
for more in "$(dirname "$0")"/faults/*.sh; do
    # shellcheck source=/dev/null
    source "$more"
done
exit $((disagreements > 0))
