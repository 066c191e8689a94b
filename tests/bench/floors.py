"""The least time that a run could take on this machine, by its arithmetic or by its reading.

Winograd's method counts a quarter of its multiplications, or half along one axis.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.bench.contestant import Task
from tests.bench.harness import WORKERS
from tests.models.troupe import BUILD, COMMAND

PROGRAM = "tests/bench/ceilings"
SAVINGS = {"winograd": 4, "winograd-1d": 2}


def work_of(task: Task) -> tuple[float, int]:
    """The floating-point operations of one run, and the bytes of weights and inputs it reads."""
    command = [COMMAND, "bench", task.model, "--profile", "--json", "--seconds", "0.01"]
    with tempfile.TemporaryDirectory() as folder:
        for number, (name, array) in enumerate(task.inputs.items()):
            np.save(file := Path(folder) / f"{number}.npy", array)
            command += ["-i", f"{name}={file}"]
        launches = json.loads(subprocess.check_output([str(word) for word in command]))["launches"]
    flops = sum(each["flops"] / SAVINGS.get(each["method"], 1) for each in launches)
    weights = sum(each["constant_bytes"] for each in launches)
    return flops, int(weights) + sum(array.nbytes for array in task.inputs.values())


def floor_microseconds(task: Task) -> float:
    """The bandwidth is measured on as many bytes as the run reads, so from the same cache."""
    flops, size = work_of(task)
    subprocess.run(["make", "-s", "-C", str(BUILD), PROGRAM], check=True, stdout=sys.stderr)
    ceilings = subprocess.check_output([str(BUILD / PROGRAM), str(WORKERS), str(size)])
    peak, bandwidth = map(float, ceilings.split())
    return 1e6 * max(flops / peak, size / bandwidth)
