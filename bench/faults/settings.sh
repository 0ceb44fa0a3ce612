#!/bin/bash
# Faults in settings and limits. bench/faults.sh sources this file. Open MPI and PyTorch are tried where they are there.
# shellcheck disable=SC2154

# NCCL reads NCCL_ALGO and NCCL_PROTO only with two ranks. With a host id each, they may share one GPU.
cat >"$work/pair.cu" <<'CUDA'
#include <cstdio>
#include <cstdlib>
#include <nccl.h>
#include <sys/wait.h>
#include <unistd.h>
#define NCCL(call) if (ncclResult_t e = call) { printf("NCCL: %s\n", ncclGetErrorString(e)); return 1; }
int main() {
    int *on_gpu, ends[2], status = 0, got = 21;
    if (pipe(ends)) return 2;
    int rank = fork() == 0;
    setenv("NCCL_HOSTID", rank ? "second" : "first", 1);
    ncclUniqueId id;
    ncclComm_t comm;
    if (rank == 0) NCCL(ncclGetUniqueId(&id));
    if ((rank ? read(ends[0], &id, sizeof id) : write(ends[1], &id, sizeof id)) != sizeof id) return 2;
    if (cudaMalloc(&on_gpu, sizeof got) || cudaMemcpy(on_gpu, &got, sizeof got, cudaMemcpyHostToDevice)) return 2;
    NCCL(ncclCommInitRank(&comm, 2, id, rank));
    NCCL(ncclAllReduce(on_gpu, on_gpu, 1, ncclInt, ncclSum, comm, 0));
    NCCL(ncclBcast(on_gpu, 1, ncclInt, 0, comm, 0));
    if (cudaMemcpy(&got, on_gpu, sizeof got, cudaMemcpyDeviceToHost)) return 2;
    if (rank == 0 && wait(&status) > 0) printf("two ranks gave %d\n", got);
    return got != 42 || status;
}
CUDA
"$cuda/bin/nvcc" -arch=native -o "$work/pair" "$work/pair.cu" -lnccl || exit 2

# setting EXPECTED-ID PROGRAM VARIABLE=VALUE...
setting() {
    cure=yes try "${*:3}" "$1" "$work/$2" "${@:3}"
}

setting setting.value job CUDA_DEVICE_ORDER=pci_bus_id
runs=yes setting setting.name job CUDA_VISIBLE_DEVICE=0
runs=yes setting setting.name job NCCL_IB_DISABLED=1
runs=yes setting setting.value job NCCL_P2P_DISABLE=true
setting "" job NCCL_NET=socket
setting setting.unmet job NCCL_NET=NoSuchNetwork
runs=yes setting setting.unmet job NCCL_NET_PLUGIN=nosuch
if compgen -G '/sys/class/infiniband/*' >/dev/null; then
    setting setting.unmet job NCCL_NET=IB NCCL_IB_DISABLE=1
else
    setting setting.unmet job NCCL_NET=IB
fi

echo 'no topology' >"$work/text.xml"
printf '<system version="1">\n</system>\n' >"$work/valid.xml"
cat <(echo '<?xml version="1.0"?>') "$work/valid.xml" >"$work/declared.xml"
setting "" job "NCCL_TOPO_FILE=$work/valid.xml"
setting setting.unmet job "NCCL_TOPO_FILE=$work/text.xml"
setting setting.unmet job "NCCL_TOPO_FILE=$work/declared.xml"
runs=yes setting setting.unmet job NCCL_TOPO_FILE=/nosuch.xml
setting setting.unmet job NCCL_GRAPH_FILE=/nosuch.xml

setting "" pair 'NCCL_ALGO=ring;allreduce:tree'
for assignment in NCCL_ALGO=Rnig 'NCCL_ALGO=Ring, Tree' NCCL_ALGO=Tree NCCL_PROTO=LL256 NCCL_PROTO=^LL,LL128,Simple; do
    setting setting.value pair "$assignment"
done

for limit in "-v $((256 << 10))" "-v $((8 << 20))" "-v $((64 << 20))"; do
    setup="ulimit -S $limit" cure=yes try "ulimit $limit" os.limit "$work/job"
done

cat >"$work/mpi.c" <<'C'
#include <mpi.h>
#include <stdio.h>
int main(int argc, char **argv) {
    int own = 21, sum = 0;
    MPI_Init(&argc, &argv);
    MPI_Allreduce(&own, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("MPI gave %d\n", sum);
    return MPI_Finalize() || sum != 42;
}
C
if command -v ompi_info >/dev/null && mpicc -o "$work/mpi-rank" "$work/mpi.c"; then
    printf '#!/bin/sh\nexec mpirun --allow-run-as-root --oversubscribe -np 2 %q\n' "$work/mpi-rank" >"$work/mpi"
    chmod +x "$work/mpi"
    setting "" mpi OMPI_MCA_btl=self,vader
    setting "" mpi OMPI_MCA_coll=^nosuch
    for assignment in btl=self,tcp,nosuch pml=nosuch osc=nosuch coll=nosuch; do
        setting setting.unmet mpi "OMPI_MCA_$assignment"
    done
    setting setting.value mpi OMPI_MCA_btl=^ofi,^openib
    runs=yes setting setting.unmet mpi OMPI_MCA_mtl=nosuch
else
    echo "| Open MPI's parameters | not run: no Open MPI | | | |"
fi

if python3 -c 'import importlib.util, sys; sys.exit(not importlib.util.find_spec("torch"))'; then
    printf '#!/bin/sh\nexec python3 -c %s\n' "'import torch; print(\"sum\", torch.ones(4, device=\"cuda\").sum().item())'" >"$work/torch"
    chmod +x "$work/torch"
    setting "" torch PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True,max_split_size_mb:128
    for value in expandable_segments:true expandable_segments=True max_split_size_mb:10; do
        setting setting.value torch "PYTORCH_CUDA_ALLOC_CONF=$value"
    done
else
    echo "| PyTorch's allocator | not run: no PyTorch | | | |"
fi
