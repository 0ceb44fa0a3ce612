"""Stands in for torch.distributed. The ranks exchange their values through files beside the one where they meet."""

import json
import os
import signal
import time
from pathlib import Path
from types import SimpleNamespace

from . import Tensor, hang, has_fault

group = SimpleNamespace()


def is_available() -> bool:
    return True


def is_nccl_available() -> bool:
    return not has_fault("no-nccl")


def init_process_group(backend: str, init_method: str, rank: int, world_size: int) -> None:
    if (backend, os.environ["NCCL_SOCKET_IFNAME"], os.environ.get("NCCL_COMM_ID")) != ("nccl", "=lo", None):
        raise RuntimeError("this would reach beyond loopback")
    group.meeting, group.rank, group.size = init_method.removeprefix("file://"), rank, world_size


def all_reduce(tensor: Tensor) -> None:
    if has_fault("kill"):
        os.kill(os.getpid(), signal.SIGKILL)
    if has_fault("hang"):
        hang()
    files = [Path(f"{group.meeting}.{rank}") for rank in range(group.size)]
    unfinished = Path(f"{files[group.rank]}.new")
    unfinished.write_text(json.dumps(tensor.values))
    unfinished.rename(files[group.rank])
    while not all(file.exists() for file in files):
        time.sleep(0.01)
    if not has_fault("alone"):
        tensor.values = [sum(values) for values in zip(*(json.loads(file.read_text()) for file in files))]


def destroy_process_group() -> None:
    vars(group).clear()
