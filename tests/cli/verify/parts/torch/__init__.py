"""Stands in for the parts of PyTorch that the `python` probe uses. FAULT makes it fail on the GPU FAULT_RANK."""

from __future__ import annotations

import os
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

__version__ = "2.10.0+cpu" if os.environ.get("FAULT") == "cpu" else "2.10.0+cu128"
current = SimpleNamespace(gpu=0)


def has_fault(name: str) -> bool:
    return os.environ.get("FAULT") == name and str(current.gpu) == os.environ.get("FAULT_RANK", "0")


class Tensor:
    def __init__(self, values: list[float], side: int) -> None:
        self.values, self.side = values, side

    def at(self, row: int, column: int) -> float:
        return self.values[row * self.side + column]

    def __matmul__(self, other: Tensor) -> Tensor:
        if has_fault("no-kernel"):
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nMore advice")
        side = range(self.side)
        values = [sum(self.at(y, k) * other.at(k, x) for k in side) for y in side for x in side]
        return Tensor([float("nan"), *values[1:]] if has_fault("nan") else values, self.side)

    def __add__(self, number: float) -> Tensor:
        return Tensor([value + number for value in self.values], self.side)

    def reshape(self, *_: int) -> Tensor:
        return self

    def flatten(self) -> Tensor:
        return self

    def tolist(self) -> list[float]:
        return self.values


def tensor(data: list[Any], device: str) -> Tensor:
    if device not in ("cpu", f"cuda:{current.gpu}"):
        raise RuntimeError(f"{device} is not this process's GPU")
    return Tensor([value for row in data for value in row] if isinstance(data[0], list) else list(data), len(data))


def conv2d(image: Tensor, weights: Tensor) -> Tensor:
    places, taps = range(image.side - 2), [(y, x) for y in range(3) for x in range(3)]
    values = [sum(weights.at(y, x) * image.at(top + y, left + x) for y, x in taps) for top in places for left in places]
    return Tensor(values, len(places))


def hang() -> None:
    with Path(os.environ["HUNG_PIDS"]).open("a") as file:
        file.write(f"{os.getpid()}\n")
    time.sleep(600)


def device_count() -> int:
    return int(os.environ["GPUS"]) - has_fault("blind")


version = SimpleNamespace(cuda=None if has_fault("cpu") else "12.8")
cuda = SimpleNamespace(
    init=lambda: None, device_count=device_count, set_device=lambda gpu: setattr(current, "gpu", gpu)
)
backends = SimpleNamespace(cudnn=SimpleNamespace(version=lambda: 91002))
nn = SimpleNamespace(functional=SimpleNamespace(conv2d=conv2d))
