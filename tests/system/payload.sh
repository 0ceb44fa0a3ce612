#!/bin/sh
# What the stand-ins for NVIDIA's packages and installers put on the disk: real ELF files with no code in them.
set -eu
if [ "$1" != source ]; then echo "payload $*" >>/calls; fi
lib=/usr/lib/x86_64-linux-gnu
kernel=$(cat /proc/sys/kernel/osrelease)

# library PATH SONAME TEXT
library() {
    mkdir -p "$(dirname "$1")"
    rm -f "$(dirname "$1")/${2%.*}"*
    echo "const char text[] = \"$3\";" | gcc -xc - -shared -nostdlib -Wl,-soname,"$2" -o "$1"
    ln -s "$(basename "$1")" "$(dirname "$1")/$2"
    ln -sf "$2" "$(dirname "$1")/${2%.*}"
    ldconfig
}

case $1 in
libraries)
    library "$lib/libcuda.so.$2" libcuda.so.1 "$2"
    library "$lib/libnvidia-ml.so.$2" libnvidia-ml.so.1 "$2"
    ;;
modules)
    licence=NVIDIA
    if [ "$3" = open ]; then licence='Dual MIT/GPL'; fi
    mkdir -p "/lib/modules/$kernel/updates"
    # As with DKMS, the old modules are gone by the time that the build fails.
    rm -f "/lib/modules/$kernel/updates/nvidia.ko"
    if [ -e /fail-build ] || [ -e /fail-second-build ]; then exit 10; fi
    for name in nvidia nvidia-peermem; do
        printf '__attribute__((section(".modinfo"))) const char info[] = "version=%s\\0license=%s";' "$2" "$licence" |
            gcc -xc - -c -o "/lib/modules/$kernel/updates/$name.ko"
    done
    depmod "$kernel"
    ;;
source)
    # source DIR NAME RELEASE: a module that make, DKMS and OFED's configure build, unless /fail-build exists.
    mkdir -p "$2"
    printf 'PACKAGE_NAME=%s\nPACKAGE_VERSION=%s\nBUILT_MODULE_NAME=nvidia\nDEST_MODULE_LOCATION=/updates\nMAKE=make\nCLEAN=true\n' \
        "$3" "$4" >"$2/dkms.conf"
    printf '__attribute__((section(".modinfo"))) const char info[] = "version=%s\\0license=GPL";\n' "$4" >"$2/nvidia.c"
    printf '#if __has_include("/fail-build")\n#error this kernel is too new\n#endif\n' >>"$2/nvidia.c"
    echo 'modules: ; gcc -c nvidia.c -o nvidia.ko' >"$2/Makefile"
    printf '#!/bin/sh\n' >"$2/configure"
    chmod +x "$2/configure"
    ;;
cuda)
    home=/usr/local/cuda-$2
    mkdir -p "$home/bin" "$home/include"
    cp /bin/false "$home/bin/nvcc"
    echo "#define CUDA_VERSION $((${2%.*} * 1000 + ${2#*.} * 10))" >"$home/include/cuda.h"
    sed s/CUDA/CUDART/ "$home/include/cuda.h" >"$home/include/cuda_runtime_api.h"
    library "$home/lib64/libcudart.so.$2.89" "libcudart.so.${2%.*}" cudart
    ln -sfn "$home" /usr/local/cuda
    ;;
nccl)
    library "$lib/libnccl.so.$2" libnccl.so.2 "NCCL version $2+cuda$3"
    echo "$2" | awk -F. '{ printf "#define NCCL_MAJOR %s\n#define NCCL_MINOR %s\n#define NCCL_PATCH %s\n", $1, $2, $3 }' \
        >/usr/include/nccl.h
    ;;
ofed)
    rm -f /usr/bin/ofed_info
    if [ -e /fail-build ]; then exit 10; fi
    printf '#!/bin/sh\necho %s\n' "$2" >/usr/bin/ofed_info
    ;;
esac
