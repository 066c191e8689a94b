"""Files in int8 and in float16, against the peers and against troupe on the float32 original."""

import statistics
import tempfile
from pathlib import Path

import onnx

from tests.bench.contestant import Contestant
from tests.bench.engines import Inputs, OpenVinoDefault, Troupe
from tests.bench.harness import WORKERS, Bench, Row, contestants, cost_row, make_task
from tests.models.inputs import images, sentences
from tests.models.reference import reference_session
from tests.models.zoo import model_path
from tests.ops.networks import network_path, quantized

# Outputs have 256 levels, and engines differ by a few. The tests look more closely.
WITHIN = 0.1


def compare(
    bench: Bench, name: str, file: Path, original: str, inputs: Inputs, at_default: bool
) -> Row:
    others = [OpenVinoDefault] * at_default
    # Without VNNI, ONNX Runtime's fused kernels for bytes saturate, and give other results.
    expected = reference_session(file).run(None, inputs)
    with (
        make_task(file, inputs) as task,
        make_task(model_path(original), inputs) as original_task,
        contestants(name, task, WITHIN, others, expected) as started,
        Contestant(Troupe, WORKERS) as in_float32,
    ):
        in_float32.start(original_task)
        figures = bench.time_in_turns([in_float32, *started])
    own = statistics.median(figures.pop(in_float32))
    row = bench.report_medians(name, {who.name: times for who, times in figures.items()}, "us")
    bench.report(cost_row(f"{name}, against float32", row.troupe, {"troupe": own}, "us"))
    return row


def save_in_float16(name: str, target: Path) -> None:
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = convert_float_to_float16(onnx.load(model_path(name)), keep_io_types=True)
    OnnxModel.graph_topological_sort(model.graph)
    onnx.save(model, target)


def run(bench: Bench) -> None:
    cases = [
        *((model, "one image", images(1)) for model in ("resnet18", "resnet50", "mobilenetv2")),
        *(("minilm", f"{length} tokens", sentences(1, length)) for length in (18, 150)),
    ]
    in_int8, in_float16 = [], []
    with tempfile.TemporaryDirectory() as folder:
        for model, case, inputs in cases:
            if bench.wants(name := f"{model} in int8, {case}"):
                if model == "resnet50":
                    quantized(model, "QUInt8")(file := Path(folder, "int8.onnx"), inputs)
                else:
                    file = network_path(f"{model}_int8")
                in_int8.append(compare(bench, name, file, model, inputs, at_default=True))
            if bench.wants(name := f"{model} in float16, {case}"):
                save_in_float16(model, file := Path(folder, "float16.onnx"))
                in_float16.append(compare(bench, name, file, model, inputs, at_default=False))
    bench.report_mean("int8", in_int8)
    bench.report_mean("float16", in_float16)
