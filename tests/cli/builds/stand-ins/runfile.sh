#!/bin/sh
# Stands in for CUDA's runfile. Without --silent it would ask, and without --toolkit it would install a driver too.
set -eu
given=''
for argument; do
    case $argument in
    --silent | --toolkit) given=$given$argument ;;
    --toolkitpath=/*) directory=${argument#*=} ;;
    --no-man-page | --override) ;;
    *) echo "error: unknown option $argument" && exit 1 ;;
    esac
done
[ "$given" = --silent--toolkit ]
cd "$directory"
mkdir -p bin targets/linux/include/nvtx3 targets/linux/lib/stubs
ln -s targets/linux/include include
ln -s targets/linux/lib lib64
for file in bin/nvcc bin/nvcc.profile include/cuda_runtime.h include/nvml.h include/nvtx3/nvToolsExt.h lib64/libcudart.so \
    lib64/libcudart_static.a lib64/libcudadevrt.a lib64/libcublas.so lib64/stubs/libcuda.so lib64/stubs/libnvidia-ml.so; do
    echo >"$file"
done
