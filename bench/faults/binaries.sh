#!/bin/bash
# Faults in binaries. bench/faults.sh sources this file. PyTorch is tried where the Python on PATH has its wheels.
# shellcheck disable=SC2154

sm=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader | head -n 1 | tr -d .)
cat >"$work/kernel.cu" <<'CUDA'
#include <cstdio>
__global__ void fill(int *value) { *value = 42; }
extern "C" int run() {
    int *on_gpu, got = 0;
    cudaMalloc(&on_gpu, sizeof got);
    fill<<<1, 1>>>(on_gpu);
    cudaError_t error = cudaGetLastError();
    cudaMemcpy(&got, on_gpu, sizeof got, cudaMemcpyDeviceToHost);
    printf("the kernel gave %d: %s\n", got, cudaGetErrorString(error));
    return got != 42;
}
int main() { return run(); }
CUDA

# built EXPECTED-ID 'NVCC-FLAGS' [VARIABLE=VALUE]...
built() {
    local name="program with $2${3:+ under ${*:3}}"
    [[ $name =~ $only ]] || return 0
    # shellcheck disable=SC2086
    "$cuda/bin/nvcc" $2 -o "$work/built" "$work/kernel.cu" || exit 2
    target=$work/built try "$name" "$1" "$work/built" "${@:3}"
}

# These expect a GPU of a generation between those of sm_75 and sm_120.
built "" "-gencode=arch=compute_$sm,code=sm_$sm"
built cuda.arch -gencode=arch=compute_75,code=sm_75
built "" -gencode=arch=compute_75,code=compute_75
built cuda.arch -arch=sm_120
built cuda.arch -gencode=arch=compute_120f,code=compute_120f
((sm < 90)) || built "" "-gencode=arch=compute_${sm}a,code=sm_${sm}a"
cure=yes built cuda.arch "-gencode=arch=compute_$sm,code=sm_$sm" CUDA_FORCE_PTX_JIT=1
cure=yes built cuda.arch -gencode=arch=compute_75,code=compute_75 CUDA_DISABLE_PTX_JIT=1 CUDA_CACHE_DISABLE=1

# library SONAME FUNCTION [VERSION]: builds a library to link with, in a directory that the loader does not search.
mkdir "$work/linked"
library() {
    echo "${3:-} { global: *; };" >"$work/linked/map"
    cc -shared -fPIC -xc - -o "$work/linked/$1" "-Wl,-soname,$1,--version-script,$work/linked/map" <<<"void $2() {}"
}

# calling SONAME FUNCTION [VERSION]: prints the flags that link in a call of that function, which is made at the start.
calling() {
    library "$@"
    cc -c -fPIC -xc - -o "$work/linked/$2.o" <<<"void $2(); __attribute__((constructor)) void first() { $2(); }"
    echo "$work/linked/$2.o -Xlinker $work/linked/$1"
}

# linked EXPECTED-ID SONAME FUNCTION [VERSION]
linked() {
    # shellcheck disable=SC2046
    cc -xc - -xnone -o "$work/built" $(calling "${@:2}") <<<"int main() {}" || exit 2
    target=$work/built try "program that needs ${*:2}" "$1" "$work/built"
}

linked loader.not-found libcudart.so.11.0 cudaOfAnotherMajor
linked loader.version libnccl.so.2 ncclOfALaterRelease
linked loader.version libstdc++.so.6 of_a_later_gcc GLIBCXX_3.4.99
linked os.too-old libm.so.6 of_a_later_glibc GLIBC_2.99
linked cuda.driver-too-old libcuda.so.1 cuOfALaterDriver

site=$(python3 -c 'import importlib.util as u; print(u.find_spec("torch").origin.rsplit("/", 2)[0])' 2>/dev/null)
if [[ ! -d $site/nvidia/cudnn ]]; then
    echo "| PyTorch | not run: the Python on PATH has no PyTorch from wheels | | | |"
    return
fi
cat >"$work/train" <<'PYTHON'
#!/usr/bin/env python3
import ctypes, importlib.util, sys
import torch
image = torch.ones(1, 3, 8, 8, device="cuda")
print("a convolution gave", (torch.nn.functional.conv2d(image, image) + 1).item())
# PyTorch compares cuDNN's version with its own when it first builds a recurrent layer.
torch.nn.LSTM(1, 1).cuda()
if found := importlib.util.find_spec("extension"):
    sys.exit(ctypes.CDLL(found.origin.replace("__init__.py", "_C.so")).run())
PYTHON
# shellcheck disable=SC2016
printf '#!/bin/sh\n"$CUDA_HOME/bin/nvcc" --version\n' >"$work/compile"
chmod +x "$work/train" "$work/compile"

# changed NAME EXPECTED-ID CODE [VARIABLE=VALUE]...: runs the code in the site-packages of a copy of the environment.
# The copy is made of links, so the code must replace files and never write into them.
changed() {
    [[ "PyTorch: $1" =~ $only ]] || return 0
    local venv=$work/venv
    rm -rf "$venv" && python3 -m venv --without-pip "$venv"
    local copy=("$venv"/lib/python*/site-packages)
    ln -s "$site"/* "${copy[0]}" && rm "${copy[0]}"/{nvidia,torch} && cp -rs "$site"/{nvidia,torch} "${copy[0]}"
    (cd "${copy[0]}" && eval "$3") || exit 2
    try "PyTorch: $1" "$2" "$work/${program:-train}" "PATH=$venv/bin:$PATH" "${@:4}"
}

# extension NVCC-FLAGS...: installs an extension of PyTorch.
extension() {
    mkdir extension extension-1.0.dist-info && touch extension/__init__.py
    echo extension/_C.so,, >extension-1.0.dist-info/RECORD
    "$cuda/bin/nvcc" -shared -Xcompiler -fPIC -Xlinker --no-as-needed "$@" -Ltorch/lib -lc10 -o extension/_C.so "$work/kernel.cu"
}

changed healthy "" "extension -arch=sm_$sm"
changed "an extension for another GPU" cuda.arch "extension -gencode=arch=compute_75,code=sm_75"
changed "an extension for another PyTorch" loader.version "extension -arch=sm_$sm $(calling libc10.so _ZN3c105laterEv)"
changed "an extension for another CUDA" loader.not-found "extension -arch=sm_$sm $(calling libcudart.so.11.0 cudaOfAnotherMajor)"
changed "cuSPARSELt uninstalled" loader.not-found "rm -r nvidia/cusparselt nvidia_cusparselt*"
changed "cuSPARSELt's files deleted" loader.damaged "rm -r nvidia/cusparselt"
changed "a library cut short" loader.damaged "head -c 1M torch/lib/libtorch_cuda.so >cut && mv cut torch/lib/libtorch_cuda.so"
changed "an NCCL that lacks a function" loader.version "library libnccl.so.2 ncclGetVersion && mv $work/linked/libnccl.so.2 nvidia/nccl/lib"
cure=yes changed CUDA_FORCE_PTX_JIT=1 cuda.arch : CUDA_FORCE_PTX_JIT=1
setup="ulimit -S -d $((128 << 10))" cure=yes changed "ulimit -d of 128 MiB" os.limit :
program=compile cure=yes changed "CUDA_HOME with no nvcc" cuda.not-found : "CUDA_HOME=$(echo "$site"/nvidia/cu[0-9]*)"

# These need the system to have older copies of NCCL and cuDNN than the wheels.
system_copy() { ldconfig -p | awk -v name="$1" '$1 == name { print $NF; exit }'; }
if [[ $(system_copy libnccl.so.2) && $(system_copy libcudnn.so.9) ]]; then
    changed "cuDNN uninstalled" python.pin "rm -r nvidia/cudnn nvidia_cudnn_cu*"
    cure=yes changed "the system's cuDNN on the library path" python.pin : "$(first_on_path "$(dirname "$(system_copy libcudnn.so.9)")")"
    # PyTorch also opens the wheel's copy by its path.
    runs=yes cure=yes changed "the system's NCCL preloaded" "loader.duplicate nccl.shadowed" : "LD_PRELOAD=$(system_copy libnccl.so.2)"
    runs=yes cure=yes changed "NCCL_HOME is the system's" nccl.shadowed : NCCL_HOME=/usr
else
    echo "| PyTorch beside the system's libraries | not run: the system has no NCCL or cuDNN | | | |"
fi
