"""Times commands in turns, so that a change of load falls on all alike."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Cost:
    seconds: float
    user_seconds: float
    kernel_seconds: float
    megabytes: float
    """The peak of the process or its largest child."""


def measure(
    command: Command, exits: Collection[int] = (0,), directory: Path | None = None, env: Mapping[str, str] | None = None
) -> Cost:
    """Ends the benchmark if the command's exit code is not one of `exits`."""
    # grep stops at its first match when it writes to /dev/null, so output goes to a file.
    with open(os.memfd_create("output"), "rb") as output:
        started = time.perf_counter()
        child = subprocess.Popen(command, cwd=directory, env=env, stdout=output, stderr=output)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - started
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode not in exits:
            output.seek(0)
            said = output.read()[-4000:].decode(errors="replace")
            sys.exit(f"{' '.join(map(str, command))} exited {child.returncode}:\n{said}")
    return Cost(seconds, usage.ru_utime, usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def typical(costs: Sequence[Cost]) -> Cost:
    """The median times, and the highest peak."""
    return Cost(
        statistics.median(cost.seconds for cost in costs),
        statistics.median(cost.user_seconds for cost in costs),
        statistics.median(cost.kernel_seconds for cost in costs),
        max(cost.megabytes for cost in costs),
    )


def compare(commands: Mapping[str, Command], runs: int, exits: Collection[int] = (0, 1)) -> dict[str, Cost]:
    """Prints and returns each command's typical cost."""
    rounds = [{name: measure(command, exits) for name, command in commands.items()} for _ in range(runs)]
    costs = {name: typical([one[name] for one in rounds]) for name in commands}
    for name, cost in costs.items():
        print(f"{cost.seconds * 1000:9.1f} ms {cost.megabytes:6.1f} MB  {name}")
    return costs


def verdict(target: str, holds: bool) -> bool:
    print(f"{'holds' if holds else 'MISSED'}: {target}\n")
    return holds
