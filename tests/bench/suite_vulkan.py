"""The Vulkan plugin beside ncnn's Vulkan backend: one device, f32, from host memory to host memory.

Vulkan does not report a card's peak. Set TROUPE_GPU_PEAK_GFLOPS to the maker's f32 figure for a row
that compares the large matmul with it.
"""

import json
import os
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from tests.bench.contestant import EngineError
from tests.bench.engines import Inputs
from tests.bench.harness import ROUND_SECONDS, Bench, Row, make_task
from tests.bench.suite_fusion import GRAPHS, seeded_inputs
from tests.models.inputs import images
from tests.models.reference import assert_agree, reference_session
from tests.models.troupe import COMMAND, Array, Call
from tests.models.zoo import model_path
from tests.plugins.devices import DeviceRuntime, parse

# A card that has been idle takes this long to raise its clock.
WARM_UP_SECONDS = 0.4


class Ncnn:
    run: Callable[[], object]

    def __init__(self, device_name: str) -> None:
        import ncnn

        self.ncnn, self.net = ncnn, ncnn.Net()
        names = [ncnn.get_gpu_info(i).device_name() for i in range(ncnn.get_gpu_count())]
        self.net.opt.use_vulkan_compute = True
        for narrow in (
            "fp16_packed",
            "fp16_storage",
            "fp16_arithmetic",
            "bf16_packed",
            "bf16_storage",
        ):
            setattr(self.net.opt, f"use_{narrow}", False)
        self.net.set_vulkan_device(names.index(device_name))

    def load(self, model: Path, inputs: Inputs) -> None:
        """Converts the model with pnnx, ncnn's own converter, which writes beside it."""
        if any(array.dtype != np.float32 for array in inputs.values()):
            raise EngineError("ncnn takes float inputs only")
        shapes = ",".join(str(list(array.shape)).replace(" ", "") for array in inputs.values())
        subprocess.run(["pnnx", model, f"inputshape={shapes}", "fp16=0"], capture_output=True)
        files = [str(model.with_suffix(f".ncnn.{suffix}")) for suffix in ("param", "bin")]
        if self.net.load_param(files[0]) or self.net.load_model(files[1]):
            raise EngineError("pnnx did not convert the model")
        if on_cpu := {layer.type for layer in self.net.layers() if not layer.support_vulkan}:
            raise EngineError(f"ncnn would run {', '.join(sorted(on_cpu))} on the CPU")
        # pnnx drops a batch of one.
        arrays = [a[0] if a.ndim == 4 and len(a) == 1 else a for a in inputs.values()]
        self.inputs = [self.ncnn.Mat(array).clone() for array in arrays]
        self.output_count = len(self.net.output_names())
        self.run = self.extract

    def extract(self) -> None:
        with self.net.create_extractor() as extractor:
            for index, mat in enumerate(self.inputs):
                extractor.input(f"in{index}", mat)
            self.outputs = [extractor.extract(f"out{i}")[1] for i in range(self.output_count)]

    def results(self) -> list[Array]:
        return [np.array(mat) for mat in self.outputs]


def start_peer(device_name: str, model: Path, inputs: Inputs, expected: list[Array]) -> Ncnn:
    peer = Ncnn(device_name)
    peer.load(model, inputs)
    peer.run()
    try:
        assert_agree([x.ravel() for x in peer.results()], [x.ravel() for x in expected], 1e-3)
    except AssertionError:
        raise EngineError("ncnn's results are wrong") from None
    return peer


def compare(
    bench: Bench, name: str, device_name: str, model: onnx.ModelProto, inputs: Inputs
) -> None:
    with (
        make_task(model, inputs) as task,
        DeviceRuntime("vulkan", strict=True) as runtime,
        runtime.load(task.model) as loaded,
        Call(loaded, inputs) as ours,
    ):
        expected = reference_session(task.model).run(None, inputs)
        ours.run()
        assert_agree(ours.results(), expected)
        try:
            peer = start_peer(device_name, task.model, inputs, expected)
        except EngineError as error:
            print(f"{name}: left out, since {error}", file=sys.stderr)
            return
        runs = {"troupe": ours.run, f"ncnn on {device_name}": peer.run}
        figures: dict[str, list[float]] = {who: [] for who in runs}
        for _ in range(bench.rounds):
            for who, once in runs.items():
                median_microseconds(once, WARM_UP_SECONDS)
                figures[who].append(median_microseconds(once, ROUND_SECONDS))
        bench.report_medians(name, figures, "us")


def median_microseconds(once: Callable[[], object], seconds: float) -> float:
    samples: list[float] = []
    deadline = time.perf_counter() + seconds
    while not samples or time.perf_counter() < deadline:
        samples.append(timeit.timeit(once, number=1))
    return statistics.median(samples) * 1e6


def matmul(size: int) -> onnx.ModelProto:
    """As a Gemm, since ncnn has no MatMul for Vulkan."""
    t = f"float[{size}, {size}]"
    return onnx.load_from_string(parse(f"({t} a, {t} b) => ({t} y) {{ y = Gemm(a, b) }}"))


def report_share_of_peak(bench: Bench, name: str, model: onnx.ModelProto, peak: float) -> None:
    """By the device's own timestamps, so without the copies."""
    with make_task(model, {}) as task:
        launches = troupe_json("bench", task.model, "--device", "vulkan", "--profile")["launches"]
    [rate] = [each["gflop_per_s"] for each in launches if each["primitive"] == "matmul"]
    bench.report(Row(name, rate, peak, "the card's peak", "GFLOP/s", rate / peak))


def troupe_json(*arguments: str | Path) -> Any:
    command = [COMMAND, *arguments, "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def cases(is_software: bool) -> Iterator[tuple[str, Callable[[], tuple[onnx.ModelProto, Inputs]]]]:
    """A software device gets the small sizes: it only shows that the suite works."""
    yield "resnet18", lambda: (onnx.load(model_path("resnet18")), images(1))
    size = 256 if is_software else 4096
    yield f"matmul {size}", partial(with_inputs, matmul(size))
    for graph in GRAPHS:
        text = graph.text(*(graph.cached if is_software else graph.uncached))
        yield graph.name, partial(with_inputs, onnx.load_from_string(parse(text)))


def with_inputs(model: onnx.ModelProto) -> tuple[onnx.ModelProto, Inputs]:
    return model, seeded_inputs(model)


def run(bench: Bench) -> None:
    found = [each for each in troupe_json("devices")["devices"] if each["name"] == "vulkan"]
    device_name, _, kind = found[0]["description"].rpartition(", ") if found else ("", "", "")
    is_software = kind.startswith("software")
    if not found or (is_software and "vulkan" not in sys.argv):
        print("vulkan: left out, since there is no GPU", file=sys.stderr)
        return
    label = "software Vulkan, not a GPU" if is_software else "Vulkan"
    for case, make in cases(is_software):
        if bench.wants(name := f"{case}, {label}"):
            compare(bench, name, device_name, *make())
    peak = os.environ.get("TROUPE_GPU_PEAK_GFLOPS")
    if peak and bench.wants(name := f"matmul, share of peak, {label}"):
        report_share_of_peak(bench, name, matmul(256 if is_software else 4096), float(peak))
