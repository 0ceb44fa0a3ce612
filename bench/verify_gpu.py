#!/usr/bin/env python3
"""Compares `gpuenv verify` with PyTorch and with a minimal C program, on a node with a GPU.

Usage: verify_gpu.py PATH/TO/gpuenv

Needs PyTorch, cc, and cuda.h under CUDA_HOME (default /usr/local/cuda). Exits 1 if a target is missed.
"""

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from timing import compare, verdict

BYTES = 256 << 20
RUNS = 7

ONE_KERNEL = r"""
#include <cuda.h>
static const char ptx[] = ".version 4.0\n.target sm_30\n.address_size 64\n"
    ".visible .entry one(.param .u64 p) { .reg .u64 %a; ld.param.u64 %a, [p]; st.u32 [%a], 42; ret; }";
int main(void) {
    CUdevice device; CUcontext context; CUmodule module; CUfunction one; CUdeviceptr word; int got = 0;
    void *parameters[] = {&word};
    return cuInit(0) || cuDeviceGet(&device, 0) || cuDevicePrimaryCtxRetain(&context, device)
        || cuCtxSetCurrent(context) || cuModuleLoadData(&module, ptx) || cuModuleGetFunction(&one, module, "one")
        || cuMemAlloc(&word, 4) || cuLaunchKernel(one, 1, 1, 1, 1, 1, 1, 0, 0, parameters, 0)
        || cuMemcpyDtoH(&got, word, 4) || got != 42;
}
"""


def build_one_kernel(directory: Path) -> str:
    cuda = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    source, program = directory / "one.c", directory / "one"
    source.write_text(ONE_KERNEL)
    flags = [f"-I{cuda}/include", f"-L{cuda}/lib64/stubs", "-lcuda"]
    subprocess.run(["cc", "-O2", str(source), "-o", str(program), *flags], check=True)
    return str(program)


def pytorch_rates() -> dict[str, float]:
    torch = importlib.import_module("torch")
    host = torch.randint(256, (BYTES,), dtype=torch.uint8).pin_memory()
    first, second = host.cuda(), host.cuda()

    def rate(target: Any, source: Any, copies: int) -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        for _ in range(copies):
            target.copy_(source, non_blocking=True)
        end.record()
        end.synchronize()
        return BYTES * copies / float(start.elapsed_time(end)) / 1e6

    cases = {
        "host_to_device_gb_s": (first, host, 5),
        "device_to_host_gb_s": (host, second, 5),
        "device_to_device_gb_s": (second, first, 50),
    }
    return {name: max(rate(*case) for _ in range(5)) for name, case in cases.items()}


def gpuenv_rates(gpuenv: str) -> dict[str, float]:
    report = subprocess.run([gpuenv, "verify", "bandwidth", "--json"], check=True, capture_output=True).stdout
    rates: dict[str, float] = json.loads(report)["findings"][0]["measured"]
    return rates


def spread(rates: list[float]) -> str:
    return f"{statistics.median(rates):.1f} ({min(rates):.1f} to {max(rates):.1f})"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gpuenv")
    gpuenv = parser.parse_args().gpuenv
    # The C program and PyTorch use one GPU, so gpuenv must too.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    verify = [gpuenv, "verify", "--require", "gpu"]
    with tempfile.TemporaryDirectory() as directory:
        commands = {"one kernel in C": [build_one_kernel(Path(directory))], "verify gpu": [*verify, "gpu"]}
        floor, gpu = compare(commands, RUNS, exits=[0]).values()
    met = [verdict("verify gpu takes at most 1.5 times the C program", gpu.seconds <= 1.5 * floor.seconds)]
    probes = [*verify, "gpu", "bandwidth", "rdma", "gpudirect", "nccl"]
    (free,) = compare({"compiler-free probes": probes}, RUNS, exits=[0]).values()
    met.append(verdict("they take under 5 s", free.seconds < 5))
    # In turns, since a virtual machine's link changes its rate from one second to the next.
    rounds = [(gpuenv_rates(gpuenv), pytorch_rates()) for _ in range(RUNS)]
    for name in rounds[0][1]:
        ours, theirs = ([rates[name] for rates in side] for side in zip(*rounds, strict=True))
        gap = statistics.median(ours) / statistics.median(theirs) - 1
        line = f"{name} {spread(ours)}, PyTorch {spread(theirs)}, {gap:+.1%} (within 5%)"
        met.append(verdict(line, abs(gap) <= 0.05))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
