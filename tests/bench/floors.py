"""The least time that a run could take on this machine, by its arithmetic or by its traffic.

Winograd's method counts a quarter of its multiplications, or half along one axis. The traffic is
that of the weights, the inputs and the outputs.
"""

import functools
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.bench.contestant import Task
from tests.bench.harness import WORKERS
from tests.models.running import Runtime
from tests.models.troupe import BUILD, COMMAND

PROGRAM = "tests/bench/ceilings"
SAVINGS = {"winograd": 4, "winograd int16": 4, "winograd int8": 4, "winograd-1d": 2}


@functools.cache
def ceilings_program() -> Path:
    subprocess.run(["make", "-s", "-C", str(BUILD), PROGRAM], check=True, stdout=sys.stderr)
    return BUILD / PROGRAM


@functools.cache
def ceilings(workers: int, size: int) -> list[float]:
    """Floating-point operations a second, and bytes a second when reading `size` over and over."""
    words = subprocess.check_output([str(ceilings_program()), str(workers), str(size)]).split()
    return [float(word) for word in words]


@dataclass(frozen=True)
class Work:
    flops: float
    traffic: int
    methods: str

    def floor_microseconds(self, workers: int) -> float:
        """The bandwidth is measured on about as many bytes, so from the same cache."""
        step = 1 << max(self.traffic.bit_length() - 3, 0)
        peak, bandwidth = ceilings(workers, self.traffic // step * step)
        return 1e6 * max(self.flops / peak, self.traffic / bandwidth)


def work_of(task: Task) -> Work:
    command = [COMMAND, "bench", task.model, "--profile", "--json", "--seconds", "0.001"]
    with tempfile.TemporaryDirectory() as folder:
        for number, (name, array) in enumerate(task.inputs.items()):
            np.save(file := Path(folder) / f"{number}.npy", array)
            command += ["-i", f"{name}={file}"]
        launches = json.loads(subprocess.check_output([str(word) for word in command]))["launches"]
    with Runtime(1) as runtime, runtime.load(task.model) as model:
        tensors = sum(each.nbytes for each in [*task.inputs.values(), *model.run(task.inputs)])
    return Work(
        sum(each["flops"] / SAVINGS.get(each["method"], 1) for each in launches),
        int(sum(each["constant_bytes"] for each in launches)) + tensors,
        ", ".join(each["method"] or each["primitive"] for each in launches),
    )


def floor_microseconds(task: Task) -> float:
    return work_of(task).floor_microseconds(WORKERS)
