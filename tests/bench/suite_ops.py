"""One operator at a time, from every family, at a small and a large size.

The operators' rows compare one thread with one of ONNX Runtime. Then nothing spins, so both can
share this process, and the many rows take seconds instead of minutes.
"""

from collections.abc import Iterator

import numpy as np
import onnx

from tests.bench.contestant import aligned_copy, median_seconds
from tests.bench.engines import Engine, Inputs, OnnxRuntime, Troupe
from tests.bench.harness import Bench, make_task
from tests.models.reference import assert_agree
from tests.ops.nodes import Dice, Node, f32, i64

ROUND_SECONDS = 0.02


def running_sum() -> onnx.GraphProto:
    return onnx.parser.parse_graph("""
        step (float[N] sum, float[N] row) => (float[N] next, float[N] y) {
        next = Add (sum, row)
        y = Relu (next)
    }""")


def through_a_sequence(n: int) -> tuple[onnx.ModelProto, Inputs]:
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21]>
        g (float[{4 * n},{8 * n}] x) => (float[?,?] y) {{
            rows = SplitToSequence <keepdims = 0> (x)
            y = ConcatFromSequence <axis = 1, new_axis = 1> (rows)
        }}""")
    return model, {"x": Dice(0).floats(4 * n, 8 * n)}


def cases(n: int) -> Iterator[tuple[str, Node, int]]:
    """A name, a node and how many of its inputs are data. `n` is the side of an image."""
    d = Dice(0)
    image, rows = d.floats(1, 32, n, n), d.floats(4 * n, 8 * n)
    channel, row = np.abs(d.floats(32)), d.floats(8 * n)
    pool = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}
    doubled = [image, None, f32([1, 1, 2, 2])]
    picks = d.indices(0, 4 * n - 1, 4 * n)
    heads = [d.floats(1, 8, 2 * n, 64) for _ in range(3)]
    recurrent = [d.floats(n, 1, 128), *(d.floats(1, 512, 128) / 10 for _ in range(2))]
    boxes = np.abs(d.floats(1, 16 * n, 4))
    bytes_ = [d.indices(0, 127, *shape, dtype=np.uint8) for shape in ((n, 384), (384, 384))]
    pixels, zero = d.indices(0, 127, *image.shape, dtype=np.uint8), np.array(64, np.uint8)
    filters = d.indices(0, 127, 32, 32, 3, 3, dtype=np.uint8)
    regions = f32(np.sort(d.indices(0, n - 1, n, 2, 2), axis=1).reshape(n, 4))
    bins = {"output_height": 7, "output_width": 7, "sampling_ratio": 2}
    for node, fed in (
        (Node("Add", [image, image], {}), 2),
        (Node("Where", [rows > 0, rows, rows], {}), 3),
        (Node("Cast", [rows], {"to": 6}), 1),
        (Node("Gelu", [rows], {}), 1),
        (Node("Softmax", [rows], {}), 1),
        (Node("Trilu", [rows], {}), 1),
        (Node("RandomNormalLike", [rows], {}), 1),
        (Node("Transpose", [image], {"perm": [0, 2, 3, 1]}), 1),
        (Node("DepthToSpace", [image], {"blocksize": 2}), 1),
        (Node("Tile", [rows, i64([2, 2])], {}), 1),
        (Node("Concat", [image, image], {"axis": 1}), 2),
        (Node("Slice", [image, *map(i64, ([1, 1], [-1, -1], [2, 3]))], {}), 1),
        (Node("Pad", [image, i64([0, 0, 1, 1] * 2)], {}), 1),
        (Node("Pad", [image, i64([0, 0, 1, 1] * 2)], {"mode": "reflect"}), 1),
        (Node("Gather", [rows, picks], {}), 2),
        (Node("GatherElements", [rows, d.indices(0, 4 * n - 1, *rows.shape)], {}), 2),
        (Node("ScatterND", [rows, np.arange(n)[:, None], rows[:n]], {}), 3),
        (Node("TopK", [rows, i64([5])], {}, 2), 1),
        (Node("NonZero", [rows > 1], {}), 1),
        (Node("NonMaxSuppression", [boxes, d.floats(1, 4, 16 * n), i64([50]), f32([0.5])], {}), 2),
        (Node("Unique", [np.round(row * n)], {}, 4), 1),
        (Node("ReduceMean", [rows, i64([0])], {}), 1),
        (Node("ArgMax", [rows], {"axis": 1}), 1),
        (Node("CumSum", [rows, i64(1)], {}), 1),
        (Node("LayerNormalization", [rows, row, row], {}), 1),
        (Node("InstanceNormalization", [image, channel, channel], {}), 1),
        (Node("Gemm", [rows, d.floats(8 * n, 8 * n), row], {}), 1),
        (Node("Einsum", heads[:2], {"equation": "bhid,bhjd->bhij"}), 2),
        (Node("Conv", [image, d.floats(32, 32, 3, 3)], {"pads": [1] * 4}), 1),
        (Node("ConvTranspose", [image, d.floats(32, 32, 4, 4)], {"strides": [2, 2]}), 1),
        (Node("MaxPool", [image], pool), 1),
        (Node("AveragePool", [image], pool), 1),
        (Node("Resize", doubled, {}), 1),
        (Node("Resize", doubled, {"mode": "linear"}), 1),
        (Node("GridSample", [image, d.floats(1, n, n, 2) / 2], {}), 2),
        (Node("RoiAlign", [image, regions, np.zeros(n, np.int64)], bins), 3),
        (Node("Attention", heads, {"is_causal": 1}, opset=23), 3),
        (Node("QuantizeLinear", [rows, f32(0.05), np.array(128, np.uint8)], {}), 1),
        (Node("MatMulInteger", [bytes_[0], bytes_[1].view(np.int8)], {}), 1),
        (Node("DequantizeLinear", [pixels, f32(0.05), zero], {}), 1),
        (Node("DynamicQuantizeLinear", [rows], {}, 3), 1),
        (Node("ConvInteger", [pixels, filters, zero], {"pads": [1] * 4}), 1),
        (Node("STFT", [d.floats(1, 512 * n, 1), i64(160), d.floats(512)], {}), 1),
        (Node("LSTM", recurrent, {"hidden_size": 128}), 1),
        (Node("Scan", [row, rows], {"body": running_sum(), "num_scan_inputs": 1}, 2), 2),
    ):
        yield f"{node.op} {node.attributes.get('mode', '')}".strip(), node, fed


def compare(
    bench: Bench, name: str, model: onnx.ModelProto, feeds: Inputs, is_random: bool = False
) -> None:
    if not bench.wants(name):
        return
    engines: dict[str, Engine] = {"troupe": Troupe(1), "ONNX Runtime, 1 thread": OnnxRuntime(1)}
    inputs = {port: aligned_copy(x) for port, x in feeds.items()}
    with make_task(model, inputs) as task:
        for engine in engines.values():
            engine.load(task.model, inputs, task.sizes)
            engine.run()
    ours, theirs = engines.values()
    if not is_random:
        assert_agree(ours.results(), theirs.results())
    figures: dict[str, list[float]] = {who: [] for who in engines}
    for _ in range(bench.rounds):
        for who, engine in engines.items():
            figures[who].append(median_seconds(engine, ROUND_SECONDS) * 1e6)
    bench.report_medians(name, figures, "us")


def run(bench: Bench) -> None:
    for size, n in (("small", 8), ("large", 96)):
        for name, node, fed in cases(n):
            compare(bench, f"{name}, {size}", node.model(fed), node.feeds(fed), "Random" in name)
        compare(bench, f"SplitToSequence and ConcatFromSequence, {size}", *through_a_sequence(n))
