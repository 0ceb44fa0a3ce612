#!/usr/bin/env python3
"""Times `gpuenv fleet` on made-up clusters: bench/fleet.py target/release/gpuenv

Each node has 8 GPUs and 8 ports. One in 100 differs, one in 200 fails and one in 500 sends nothing.
Exits 1 if 10,000 reports take 2 s or 300 MB, or if a report costs over half as much again in the largest cluster.
Growth is judged by user time, since the kernel's share turns on how many of the files the page cache still holds.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator
from functools import cache
from itertools import islice, zip_longest
from pathlib import Path

from timing import Cost, measure

TARGET_REPORTS, TARGET_SECONDS, TARGET_MEGABYTES = 10_000, 2.0, 300.0
MOST_GROWTH = 1.5
PDSH_FANOUT = 32
PERIOD = 2000  # The faults repeat after this many nodes.


def finding(name: str, subject: str, status: str, summary: str, **more: object) -> dict[str, object]:
    return {"id": name, "subject": subject, "status": status, "summary": summary, "evidence": [], "fix": [], **more}


def findings(number: int) -> Iterator[dict[str, object]]:
    for part in range(8):
        speed = 12.0 if number % 400 == 1 and part == 3 else 52.0 + (number * 7 + part) % 40 / 10
        figures = {"h2d_gb_s": speed, "d2h_gb_s": speed + 0.5}
        yield finding("verify.bandwidth", f"GPU {part}", "ok", f"GPU {part} copies {speed} GB/s", measured=figures)
        yield finding("verify.rdma", f"mlx5_{part}:1", "ok", "the written data arrived", measured={"write_gbit_s": 390})
    yield finding("verify.nvshmem", "", "skip", "NVSHMEM is not installed")
    if number % 200 == 5:
        evidence = ["/sys/module/nvidia/version: 550.54.15", "libcuda.so.1 -> libcuda.so.550.90.07"]
        summary = "driver 550.90.07 is installed, but 550.54.15 is still loaded"
        yield finding("driver.reboot-needed", "nvidia", "fail", summary, evidence=evidence, fix=["sudo reboot"])


@cache
def report(number: int) -> str:
    """With NAME for the host's name."""
    nccl = "2.21.5" if number % 100 == 3 else "2.22.3"
    stack = {"driver": "550.90.07", "cuda": "12.4.1", "nccl": nccl, "openmpi": "4.1.6", "ucx": "1.16.0"}
    inventory = {"kernel": "5.15.0-119-generic", "gpus": "8", "rdma-ports": "8", "rdma-firmware": "28.39.1002"}
    head = {"format": 1, "kind": "verify", "status": "fail" if number % 200 == 5 else "ok", "host": "NAME"}
    body = {**head, "stack": stack, "inventory": inventory, "findings": list(findings(number))}
    return "" if number % 500 == 7 else json.dumps(body, indent=2) + "\n"


def reports(size: int) -> Iterator[tuple[str, str]]:
    for number in range(1, size + 1):
        host = f"gpu{number:0{len(str(size))}}"
        yield host, report(number % PERIOD).replace("NAME", host)


def write_inputs(directory: Path, size: int) -> None:
    """Writes the same reports as a file a node and as one stream of interleaved lines."""
    (directory / "directory").mkdir()
    waiting = reports(size)
    with (directory / "stream").open("w") as stream:
        while batch := list(islice(waiting, PDSH_FANOUT)):
            for host, text in batch:
                (directory / "directory" / f"{host}.json").write_text(text)
            outputs = [[f"{host}: {line}\n" for line in (text or "timed out").splitlines()] for host, text in batch]
            stream.writelines("".join(lines) for lines in zip_longest(*outputs, fillvalue=""))


def run(gpuenv: str, size: int) -> Iterator[tuple[str, Cost]]:
    with tempfile.TemporaryDirectory() as directory:
        write_inputs(Path(directory), size)
        for source, form in [("directory", "text"), ("stream", "text"), ("directory", "json"), ("directory", "html")]:
            command = [gpuenv, "fleet", f"{directory}/{source}", "--format", form]
            yield f"{source} to {form}", measure(command, exits=[1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("gpuenv", help="a release build")
    parser.add_argument("--largest", type=int, default=100_000, help="reports in the largest cluster")
    args = parser.parse_args()
    print("| Reports | Case | Wall s | User s | Kernel s | Peak MB | Target |\n|---|---|---|---|---|---|---|")
    first: dict[str, Cost] = {}
    verdicts = []
    for size in sorted({TARGET_REPORTS, max(args.largest, TARGET_REPORTS)}):
        for case, cost in run(args.gpuenv, size):
            base, room = first.setdefault(case, cost), size / TARGET_REPORTS * MOST_GROWTH
            is_linear = cost.user_seconds <= base.user_seconds * room and cost.megabytes <= base.megabytes * room
            verdicts.append(is_linear and base.seconds < TARGET_SECONDS and base.megabytes < TARGET_MEGABYTES)
            figures = f"{cost.seconds:.2f} | {cost.user_seconds:.2f} | {cost.kernel_seconds:.2f} | {cost.megabytes:.0f}"
            print(f"| {size:,} | {case} | {figures} | {'met' if verdicts[-1] else 'MISSED'} |", flush=True)
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
