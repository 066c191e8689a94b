"""Right answers, both as the device is and as a small discrete card would be."""

import os

import numpy as np
import onnx
import pytest

from tests.compile import test_random_graphs as random_graphs
from tests.eager.test_programs import check_random_program, lib  # noqa: F401
from tests.models.inputs import images, sentences, speech_chunks
from tests.models.reference import assert_agree, reference_session
from tests.models.test_real_models import follow_speech
from tests.models.troupe import Runtime
from tests.models.zoo import model_path
from tests.ops import test_quantized
from tests.ops.nodes import Dice
from tests.plugins.devices import DeviceRuntime, launches, parse

CRAMPED = "staging=1,max_groups=7,max_trips=2,max_work=3000000,units=132"
CRAMPED_CASES = "broadcast softmax totals matmul/odd_strided conv/3x3_dense scan/long_add"
CRAMPED_CASES += " scatter/rows_add scatter/two_indices_store matmul/odd_constant"
# A phase for every 16 products would be too slow for a whole model.
MODEL_DEVICES = [
    "vulkan",
    "vulkan:staging=1,max_groups=7,max_trips=512,max_work=100000000,units=132",
]
GRAPH_SEEDS = 6
# For many shaders that each do little: Mesa's software device compiles less, and runs it slower.
QUICK_COMPILER = {"GALLIVM_PERF": "nopt", "LP_NATIVE_VECTOR_WIDTH": "128"}


@pytest.mark.parametrize(
    ("options", "cases", "least"),
    [("", "", 745), (CRAMPED, CRAMPED_CASES, 50)],
)
def test_plugin_check(troupe, plugin, options, cases, least):
    env = os.environ | QUICK_COMPILER
    result = troupe("plugin-check", f"{plugin}:{options}", *cases.split(), env=env)
    lines = result.stdout.splitlines()
    assert (result.returncode, result.stderr, lines[:-2]) == (0, "", [])
    assert int(lines[-1].split()[0]) >= least


@pytest.mark.parametrize("device", MODEL_DEVICES)
@pytest.mark.parametrize(
    ("name", "cases"),
    [("minilm", [sentences(1, 16), sentences(3, 9)]), ("resnet18", [images(1)])],
    ids=["minilm", "resnet18"],
)
def test_model_runs_wholly_on_the_device(device, name, cases):
    reference = reference_session(model_path(name))
    with DeviceRuntime(device, strict=True) as runtime, runtime.load(model_path(name)) as model:
        for inputs in cases:
            assert_agree(model.run(inputs), reference.run(None, inputs))


@pytest.mark.parametrize("device", MODEL_DEVICES)
def test_silero_vad_carries_its_state_at_both_rates(device):
    reference = reference_session(model_path("silero_vad"))
    with DeviceRuntime(device) as runtime, runtime.load(model_path("silero_vad")) as model:
        for rate in (16000, 8000):
            chunks = speech_chunks(rate, 12)
            expected = follow_speech(lambda inputs: reference.run(None, inputs), chunks)
            assert_agree(follow_speech(model.run, chunks), expected)


@pytest.mark.parametrize("columns", [1800, 1801])
def test_large_tiles(columns):
    graph = parse(f"""(float[1790, 20] a, float[20, {columns}] b) => (float[m, n] y) {{
        y = MatMul(a, b) }}""")
    random = np.random.default_rng(0)
    a, b = (random.standard_normal(shape, np.float32) for shape in ((1790, 20), (20, columns)))
    with DeviceRuntime("vulkan", strict=True) as runtime, runtime.load(graph) as model:
        assert_agree(model.run({"a": a, "b": b}), [a @ b])


@pytest.mark.parametrize("depth", [8, 2400])
def test_a_factor_whose_alignment_the_inputs_decide(depth):
    graph = parse(f"""(float[40, n] x, float[{depth}, 36] w) => (float[40, 36] y)
        <int64[1] start = {{{-depth}}}, int64[1] end = {{9999999}}, int64[1] across = {{1}}> {{
        part = Slice(x, start, end, across)    y = MatMul(part, w) }}""")
    random = np.random.default_rng(0)
    w = random.standard_normal((depth, 36), np.float32)
    with DeviceRuntime("vulkan", strict=True) as runtime, runtime.load(graph) as model:
        for extra in range(5):
            x = random.standard_normal((40, depth + extra), np.float32)
            assert_agree(model.run({"x": x, "w": w}), [x[:, extra:] @ w])


@pytest.mark.parametrize(
    ("depth", "columns", "transposed"), [(3, 8, 0), (64, 301, 1), (2501, 20, 1), (4400, 12, 0)]
)
def test_few_rows_and_many_by_one_kernel(depth, columns, transposed):
    graph = parse(f"""(float[n, {depth}] a, float[{[depth, columns][transposed]},
        {[columns, depth][transposed]}] b) => (float[n, m] y)
        {{ y = Gemm<transB = {transposed}>(a, b) }}""")
    random = np.random.default_rng(0)
    b = np.float32(random.integers(-9, 9, (depth, columns)))
    with DeviceRuntime("vulkan", strict=True) as runtime, runtime.load(graph) as model:
        for count in (1, 3, 4, 7, 9):
            a = np.float32(random.integers(-9, 9, (count, depth)))
            [y] = model.run({"a": a, "b": b.T.copy() if transposed else b})
            np.testing.assert_array_equal(y, a @ b)


def test_sums_of_bytes_are_exact_beyond_a_floats_digits():
    random = np.random.default_rng(0)
    w = np.int8(random.integers(-128, -120, (3000, 40)))
    graph = onnx.load_from_string(
        parse("""(uint8[n, 3000] x) => (int32[n, 40] y) <uint8 zero = {1}>
        { y = MatMulInteger(x, w, zero) }""")
    )
    graph.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    with (
        DeviceRuntime("vulkan:units=1", strict=True) as runtime,
        runtime.load(graph.SerializeToString()) as model,
    ):
        for count in (2, 200):
            x = np.uint8(random.integers(250, 256, (count, 3000)))
            np.testing.assert_array_equal(model.run({"x": x})[0], (np.int32(x) - 1) @ w)


def test_a_quantised_network_multiplies_bytes():
    graph, inputs = test_quantized.residual_block(Dice(1))
    listed = launches(graph, "--device", "vulkan", "--strict-device")
    assert ["int8" in each["method"] for each in listed if each["primitive"] == "conv"] == [
        True
    ] * 4
    with Runtime() as cpu, cpu.load(graph) as model:
        expected = model.run(inputs)
    with DeviceRuntime("vulkan", strict=True) as runtime, runtime.load(graph) as model:
        assert_agree(model.run(inputs), expected)


@pytest.mark.parametrize("reduction", ["none", "add"])
def test_a_scatter_takes_repeated_indices_in_order(reduction):
    graph = parse(f"""(float[5, 40] x, int64[n, 1] at, float[n, 40] new) => (float[5, 40] y) {{
        y = ScatterND<reduction = "{reduction}">(x, at, new) }}""")
    random = np.random.default_rng(0)
    with DeviceRuntime("vulkan", strict=True) as runtime, runtime.load(graph) as model:
        for count in (0, 64, 65, 1500):
            x, new = (random.standard_normal((n, 40), np.float32) for n in (5, count))
            at = random.integers(-4, 4, (count, 1))
            [y] = model.run({"x": x, "at": at, "new": new})
            for place, row in zip(at[:, 0], new, strict=True):
                x[place] = row if reduction == "none" else x[place] + row
            np.testing.assert_array_equal(y, x)


def test_a_scan_longer_than_a_shader_may_loop():
    graph = parse("(int64[2, n] x) => (int64[2, n] y) <int64 axis = {1}> { y = CumSum(x, axis) }")
    x = np.random.default_rng(0).integers(1 << 40, size=(2, 200_001))
    with DeviceRuntime("vulkan", strict=True) as runtime, runtime.load(graph) as model:
        np.testing.assert_array_equal(model.run({"x": x})[0], x.cumsum(1))


def test_exact_quotients_and_roots_come_out_exact():
    graph = parse("""(float[n] product, float[n] b, float[n] square) => (float[n] a, float[n] root)
        { a = Div(product, b)    root = Sqrt(square) }""")
    a, b = (np.float32(grid.ravel()) for grid in np.mgrid[-500:500, 1:1000:7])
    with DeviceRuntime("vulkan", strict=True) as runtime, runtime.load(graph) as model:
        results = model.run({"product": a * b, "b": b, "square": a * a})
    assert np.array_equal(results, [a, abs(a)])


def test_a_reduction_longer_than_a_shader_may_loop():
    graph = parse("(int32[n] x) => (int32 y) { y = ReduceSum<keepdims = 0>(x) }")
    x = np.arange(9_000_001, dtype=np.int32) % 3
    with DeviceRuntime("vulkan", strict=True) as runtime, runtime.load(graph) as model:
        assert model.run({"x": x}) == [x.sum()]


@pytest.mark.parametrize(
    "check",
    [
        random_graphs.test_dataflow_agrees_with_numpy,
        random_graphs.test_control_flow_agrees_with_onnx_runtime,
    ],
    ids=["dataflow", "control_flow"],
)
def test_random_graphs(check, request):
    first = request.config.getoption("--first-seed")
    for seed in range(first, first + GRAPH_SEEDS):
        with DeviceRuntime(f"vulkan:{CRAMPED}" if seed % 2 else "vulkan") as runtime:
            check(runtime, seed)


@pytest.mark.parametrize("seed", range(3))
def test_a_random_eager_program_matches_numpy(lib, seed):  # noqa: F811
    device = f"vulkan:{CRAMPED}" if seed % 2 else "vulkan"
    with DeviceRuntime(device) as runtime:
        check_random_program(lib, runtime, device.encode(), seed)


@pytest.mark.parametrize("fuse", [True, False])
def test_arithmetic_is_done_as_written(fuse):
    graph = parse("""(float[4] x) =>
        (float[4] rounded, float[4] scaled, float[4] less, bool[4] same)
        <float c = {12582912}, float zero = {0}> {
        shifted = Add(x, c)  rounded = Sub(shifted, c)
        scaled = Mul(x, zero)  less = Sub(x, x)  same = Equal(x, x) }""")
    x = np.float32([0.3, np.nan, np.inf, -2.7])
    with DeviceRuntime("vulkan", strict=True) as runtime, runtime.load(graph, fuse=fuse) as model:
        outputs = model.run({"x": x})
    nan = np.nan
    expected = [0, nan, np.inf, -3], [0, nan, nan, 0], [0, nan, nan, 0], [1, 0, 1, 1]
    np.testing.assert_array_equal(outputs, expected)


def test_a_full_heap_gives_way_to_the_next(spy):
    graph = parse("(float[4] x) => (float[4] y) { y = Neg(x) }")
    spy["has_full_heap"] = 1
    try:
        with DeviceRuntime("vulkan", strict=True) as runtime, runtime.load(graph) as model:
            np.testing.assert_array_equal(model.run({"x": np.ones(4, np.float32)}), [[-1] * 4])
    finally:
        spy["has_full_heap"] = 0
    assert spy.take("refusals")[0] > 0
