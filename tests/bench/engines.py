"""troupe and its peers behind one interface, each in its cheapest calling form.

All three are called from Python. The peers have their inputs bound beforehand, write to the outputs
of their first run, and are told the input sizes when they load. troupe gets a plain `Model.run`.
"""

import functools
import importlib
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import ClassVar, Protocol

from tests.models.reference import import_onnxruntime
from tests.models.troupe import Array

Inputs = Mapping[str, Array]


class Engine(Protocol):
    name: ClassVar[str]
    run: Callable[[], object]

    def __init__(self, threads: int) -> None:
        """Imports the engine's library, and nothing more."""

    def load(self, model: Path, inputs: Inputs, sizes: Mapping[str, int]) -> None:
        """Sets `run`. `sizes` gives the value of each named dimension."""

    def bind(self, inputs: Inputs) -> Callable[[], object]:
        """A run of the loaded model on these inputs."""

    def results(self) -> list[Array]:
        """The outputs of the last run."""


class Troupe:
    name: ClassVar[str] = "troupe"
    precision: ClassVar[str | None] = None
    run: Callable[[], object]

    def __init__(self, threads: int) -> None:
        self.running = importlib.import_module("tests.models.running")
        self.threads = threads

    def load(self, model: Path, inputs: Inputs, sizes: Mapping[str, int]) -> None:
        self.model = self.running.Runtime(self.threads).load(model, precision=self.precision)
        self.run = self.bind(inputs)

    def bind(self, inputs: Inputs) -> Callable[[], object]:
        self.call = self.running.Call(self.model, inputs)
        run: Callable[[], object] = self.call.run
        return run

    def results(self) -> list[Array]:
        return list(self.call.results())


class TroupeFast(Troupe):
    name = "troupe, fast"
    precision = "fast"


class OnnxRuntime:
    name: ClassVar[str] = "ONNX Runtime"
    run: Callable[[], object]

    def __init__(self, threads: int) -> None:
        self.onnxruntime = import_onnxruntime()
        self.options = self.onnxruntime.SessionOptions()
        self.options.intra_op_num_threads = threads

    def load(self, model: Path, inputs: Inputs, sizes: Mapping[str, int]) -> None:
        for name, size in sizes.items():
            self.options.add_free_dimension_override_by_name(name, size)
        self.session = self.onnxruntime.InferenceSession(
            model, self.options, providers=["CPUExecutionProvider"]
        )
        self.run = self.bind(inputs)

    def bind(self, inputs: Inputs) -> Callable[[], object]:
        self.inputs = inputs  # The binding does not keep them alive.
        self.has_strings = any(array.dtype == object for array in inputs.values())
        if self.has_strings:  # They cannot be bound.
            names = [output.name for output in self.session.get_outputs()]
            return functools.partial(self.session._sess.run, names, dict(inputs), None)
        self.binding = self.session.io_binding()
        for name, array in inputs.items():
            self.binding.bind_cpu_input(name, array)
        for output in self.session.get_outputs():
            self.binding.bind_output(output.name)
        # The native objects, without their Python wrappers' checks.
        return functools.partial(
            self.session._sess.run_with_iobinding, self.binding._iobinding, None
        )

    def results(self) -> list[Array]:
        if self.has_strings:
            return list(self.session.run(None, self.inputs))
        return list(self.binding.copy_outputs_to_cpu())


class OpenVino:
    name: ClassVar[str] = "OpenVINO"
    precision: ClassVar[Mapping[str, str]] = {"INFERENCE_PRECISION_HINT": "f32"}
    run: Callable[[], object]

    def __init__(self, threads: int) -> None:
        os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
        import openvino

        self.openvino = openvino
        self.settings = {
            **self.precision,
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_HYPER_THREADING": True,  # Or two threads of one core count as one.
        }

    def load(self, model: Path, inputs: Inputs, sizes: Mapping[str, int]) -> None:
        core = self.openvino.Core()
        graph = core.read_model(model)
        graph.reshape({name: list(array.shape) for name, array in inputs.items()})
        self.compiled = core.compile_model(graph, "CPU", self.settings)
        self.run = self.bind(inputs)

    def bind(self, inputs: Inputs) -> Callable[[], object]:
        self.request = self.compiled.create_infer_request()
        for name, array in inputs.items():
            tensor = self.request.get_tensor(name)
            tensor.shape = array.shape
            tensor.data[...] = array
        # The native method, with no inputs to convert and no outputs to copy.
        native = self.openvino._pyopenvino.InferRequest
        return functools.partial(native.infer, self.request, {}, True, False)

    def results(self) -> list[Array]:
        return [tensor.data.copy() for tensor in self.request.output_tensors]


class OpenVinoDefault(OpenVino):
    """It computes in bfloat16 where the processor has that."""

    name = "OpenVINO's default"
    precision: ClassVar[Mapping[str, str]] = {}


class Lleaves:
    """Takes a model in LightGBM's own format, and keeps its machine code beside that."""

    name: ClassVar[str] = "lleaves"
    run: Callable[[], object]

    def __init__(self, threads: int) -> None:
        self.lleaves = importlib.import_module("lleaves")
        self.threads = threads

    def load(self, model: Path, inputs: Inputs, sizes: Mapping[str, int]) -> None:
        self.model = self.lleaves.Model(model_file=str(model))
        self.model.compile(cache=str(model.with_suffix(".o")), use_fp64=False)
        self.run = self.bind(inputs)

    def bind(self, inputs: Inputs) -> Callable[[], object]:
        (x,) = inputs.values()
        self.y = y = self.model.predict(x, n_jobs=1).reshape(len(x), -1)
        pointer = self.lleaves.data_processing.ndarray_to_ptr
        arguments = (pointer(x, use_fp64=False), pointer(y, use_fp64=False), 0, len(x))
        entry = self.model._c_entry_func

        # The native function, which adds to its output.
        def run_alone() -> None:
            y.fill(0)
            entry(*arguments)

        def run_in_threads() -> None:
            self.y = self.model.predict(x, n_jobs=self.threads).reshape(len(x), -1)

        return run_alone if self.threads == 1 else run_in_threads

    def results(self) -> list[Array]:
        return [self.y.copy()]
