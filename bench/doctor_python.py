#!/usr/bin/env python3
"""Times `gpuenv doctor` on the Python on PATH beside `import torch`, and counts what each reads from a cold cache."""

import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

from timing import Command, compare, verdict

# The kernel counts reads from a disk in blocks of this size.
BLOCK = 512


def files_below(directory: Path) -> list[Path]:
    return [path for path in directory.rglob("*") if path.is_file()]


def megabytes_read_cold(command: Command, files: list[Path]) -> float:
    """Drops the files from the page cache first, which needs no root."""
    os.sync()
    for path in files:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock
    subprocess.run(command, capture_output=True, check=False)
    return (resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock - before) * BLOCK / 1e6


def main(gpuenv: str) -> bool:
    python = shutil.which("python3") or "python3"
    found = subprocess.run(
        [python, "-c", "import torch; print(torch.__file__)"], capture_output=True, text=True, check=False
    )
    if found.returncode:
        print("not run, since the Python on PATH has no PyTorch")
        return True
    commands = {"import torch": [python, "-c", "import torch"], "doctor": [gpuenv, "doctor"]}
    torch, doctor = compare(commands, runs=7).values()
    is_quick = doctor.seconds < torch.seconds / 20 and doctor.megabytes < 100
    holds = verdict("doctor takes under a twentieth of the time of `import torch`, and under 100 MB", is_quick)
    files = files_below(Path(found.stdout.strip()).parents[1])
    size = sum(path.stat().st_size for path in files) / 1e6
    read = {name: megabytes_read_cold(command, files) for name, command in commands.items()}
    for name, megabytes in read.items():
        print(f"{megabytes:9.1f} MB of {size:.0f} MB read from a cold cache by {name}")
    if not read["import torch"]:
        print("not judged, since this file system does not count its reads")
        return holds
    return verdict("doctor reads under a fiftieth of the environment", read["doctor"] < size / 50) and holds


if __name__ == "__main__":
    sys.exit(0 if main(sys.argv[1]) else 1)
