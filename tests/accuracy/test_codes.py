"""Block-quantised weights stay as codes, and give what their numbers would in float64."""

import json
import platform
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.models.reference import assert_agree, reference_session
from tests.models.running import Runtime
from tests.models.troupe import TroupeError
from tests.ops.nodes import Dice, Node, f32

LEVELS = {
    "x86_64": ["baseline", "avx2", "avx2-vnni", "avx512", "avx512-vnni"],
    "aarch64": ["baseline", "dotprod"],
}.get(platform.machine(), ["baseline"])
# The options and the accuracy_level that allow each form of the input, and its largest step.
FORMS = {"f32": ({}, 1, np.inf), "int16": ({"precision": "fast"}, 0, 32767), "int8": ({}, 4, 127)}


@pytest.fixture(scope="module", params=LEVELS)
def each_level(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TROUPE_CPU_ISA", request.param)
        with Runtime(workers=2) as created:
            yield created


def packed(codes, bits):
    """Bytes along the last axis, from the low bits up."""
    each = 8 // bits
    codes = np.pad(codes, [(0, 0), (0, -codes.shape[1] % each)]).reshape(len(codes), -1, each)
    return (codes << bits * np.arange(each)).sum(-1).astype(np.uint8)


class Weights:
    """Random inputs of MatMulNBits, and the numbers [depth, columns] that they stand for."""

    def __init__(self, d, depth, columns, bits=4, size=32, zeros=None, scale_bits=32):
        blocks = -(-depth // size)
        codes = d.indices(0, 2**bits - 1, columns, blocks * size)
        self.scales = d.floats(columns, blocks) / 2**bits
        if scale_bits == 11:
            self.scales = self.scales.astype(np.float16).astype(np.float32)
        elif scale_bits == 8:
            self.scales = (self.scales.view(np.uint32) & 0xFFFF0000).view(np.float32)
        points, self.zeros = np.full((columns, blocks), 2 ** (bits - 1)), None
        if zeros == "packed":
            points = d.indices(0, 2**bits - 1, columns, blocks)
            self.zeros = packed(points, bits)
        elif zeros == "floats":
            points = self.zeros = (points + d.floats(columns, blocks)).astype(np.float32)
        self.codes = packed(codes, bits).reshape(columns, blocks, -1)
        steps = codes.reshape(columns, blocks, size) - points[..., None].astype(np.float64)
        self.numbers = (steps * self.scales[..., None]).reshape(columns, -1)[:, :depth].T
        self.size, self.plain_codes, self.points = size, codes, points
        self.attributes = {"K": depth, "N": columns, "bits": bits, "block_size": size}

    def product(self, x, level=0, bias=None, groups=None):
        inputs = [x, self.codes, self.scales, self.zeros, groups, bias]
        attributes = {**self.attributes, "accuracy_level": level}
        return Node("MatMulNBits", inputs, attributes, 1, 1, "com.microsoft")


def any_weights(d):
    return Weights(
        d,
        d.one_of(1, 15, 64, 100, 576, 1000),
        d.one_of(1, 7, 16, 33, 64, 250),
        d.one_of(2, 4, 4, 4, 8),
        d.one_of(16, 32, 32, 32, 48, 64, 128, 256),
        d.one_of(None, None, "packed", "floats"),
        d.one_of(8, 11, 32),
    )


def run(runtime, made, fed=1, **options):
    with runtime.load(made.model(fed).SerializeToString(), **options) as loaded:
        return loaded.run(made.feeds(fed))[0]


def assert_within_bound(got, x, weights, steps, bias=0):
    """Each input may be off by half a step of its block, and each sum by float32's rounding."""
    x = x.astype(np.float64)
    blocks = np.pad(np.abs(x), [(0, 0), (0, -x.shape[1] % weights.size)])
    largest = blocks.reshape(len(x), -1, weights.size).max(-1).repeat(weights.size, 1)
    slack = largest[:, : x.shape[1]] * (0.5 / steps + 2e-6)
    bound = slack @ np.abs(weights.numbers) + 2e-7 * np.abs(bias)
    assert (np.abs(got - x @ weights.numbers - bias) <= bound).all()


@pytest.mark.parametrize("form", FORMS)
def test_products_keep_their_bound(each_level, form):
    options, level, steps = FORMS[form]
    for seed in range(40):
        d = Dice(seed)
        weights = any_weights(d)
        depth, columns = weights.numbers.shape
        x = d.floats(d.one_of(1, 2, 3, 5, 8, 13, 61), depth) * np.exp(2 * d.floats(depth))
        x[0] *= d.one_of(1, 1, 0, 1e-30, 1e30)
        bias = d.one_of(None, d.floats(columns))
        got = run(each_level, weights.product(x, level, bias), **options)
        assert_within_bound(got, x, weights, steps, 0 if bias is None else bias)


@pytest.mark.parametrize("form", FORMS)
def test_a_row_has_the_same_bits_among_any_others(each_level, form):
    options, level, _ = FORMS[form]
    d = Dice(1)
    weights, x = Weights(d, 200, 300), d.floats(70, 200)
    x[3, 5], x[9, 199], x[10, 0] = np.nan, np.inf, -np.inf
    model = weights.product(x, level).model(1, symbolic=True).SerializeToString()
    with each_level.load(model, **options) as loaded:
        (whole,) = loaded.run({"in0": x})
        for first, count in [(0, 0), (0, 1), (9, 1), (1, 2), (2, 3), (4, 5), (6, 8), (11, 30)]:
            rows = slice(first, first + count)
            np.testing.assert_array_equal(loaded.run({"in0": x[rows]})[0], whole[rows])
    with np.errstate(invalid="ignore"):
        expected = (x[:11, :, None] * weights.numbers).sum(1)
    np.testing.assert_array_equal(whole[[3, 9, 10]], expected[[3, 9, 10]])


@pytest.mark.parametrize("form", FORMS)
def test_a_long_sum_does_not_drift(runtime, form):
    options, level, _ = FORMS[form]
    weights = Weights(Dice(0), 1 << 19, 3, size=16)
    weights.codes[:], weights.scales[:] = 0x99, 0.1
    got = run(runtime, weights.product(np.ones((2, 1 << 19), np.float32), level), **options)
    np.testing.assert_allclose(got, 0.1 * (1 << 19), rtol=1e-5)


@pytest.mark.parametrize("size", [1e-29, 1e-33, 1e-36])
def test_plain_weights_in_16_bits_may_be_tiny(each_level, size):
    d = Dice(0)
    x, w = f32(1e10 * d.floats(8, 64)), d.floats(64, 80)
    w[:, ::3] = (np.sign(w) * (0.1 + np.abs(w)) * size)[:, ::3]
    x[5] *= 1e10  # Its squares overflow, so it is multiplied in float32.
    got = run(each_level, Node("MatMul", [x, w], {}), precision="fast")
    x, w = np.float64(x), np.float64(w)
    lengths = np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(w, axis=0))
    assert (np.abs(got - x @ w) <= 4e-4 * lengths).all()


@pytest.mark.parametrize("bits", [4, 8])
def test_rounding_the_input_loses_no_more_than_the_reference_does(runtime, bits):
    d = Dice(bits)
    weights, x = Weights(d, 576, 96, bits), d.floats(9, 576)
    made = weights.product(x, 4)
    (theirs,) = reference_session(made.model(1).SerializeToString()).run(None, made.feeds(1))
    ours, exact = run(runtime, made), x @ weights.numbers
    # Some processors give the reference no kernel for bytes. Rounding costs about 0.6%.
    allowed = max(1.05 * np.linalg.norm(theirs - exact), 0.007 * np.linalg.norm(exact))
    assert np.linalg.norm(ours - exact) <= allowed


def test_weights_that_cannot_be_encoded(runtime):
    for seed in range(12):
        d = Dice(seed)
        weights = any_weights(d) if seed % 2 else Weights(d, 30, 5, size=4, zeros="packed")
        x = d.floats(3, len(weights.numbers))
        got = run(runtime, weights.product(x), fed=99 if seed % 2 else 1)
        assert_within_bound(got, x, weights, np.inf)


def test_g_idx_names_each_block(runtime):
    d = Dice(0)
    weights = Weights(d, 96, 10, zeros="packed")
    x, groups = d.floats(3, 96), d.indices(0, 2, 96, dtype=np.int32)
    numbers = (weights.plain_codes - weights.points[:, groups]) * weights.scales[:, groups]
    assert_agree([run(runtime, weights.product(x, groups=groups))], [f32(x @ numbers.T)])


def test_halves(runtime):
    d = Dice(0)
    weights, x = Weights(d, 100, 40, scale_bits=11), d.floats(3, 100).astype(np.float16)
    weights.scales = weights.scales.astype(np.float16)
    got = run(runtime, weights.product(x))
    assert got.dtype == np.float16
    np.testing.assert_allclose(got, x @ weights.numbers, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("bits", 3, "2, 4 or 8 bits"), ("accuracy_level", 5, "accuracy_level"), ("K", 65, "reshape")],
)
def test_a_wrong_attribute_is_named(runtime, name, value, message):
    made = Weights(Dice(0), 64, 4).product(np.ones((1, 64), np.float32))
    made.attributes[name] = value
    with pytest.raises(TroupeError, match=message):
        run(runtime, made)


@pytest.mark.parametrize("kind", [0, 1])
@pytest.mark.parametrize(("depth", "flips"), [(128, 1), (128, 0), (40, 1)])
def test_levels_of_bitsandbytes(each_level, kind, depth, flips):
    d = Dice(kind)
    codes, scales = d.indices(0, 255, depth * 18, dtype=np.uint8), d.floats(-(-depth * 36 // 64))
    attributes = {"K": depth, "N": 36, "block_size": 64, "quant_type": kind}
    made = Node(
        "MatMulBnb4", [f32(np.eye(depth)), codes, scales], attributes, 1, 1, "com.microsoft"
    )
    # The reference is wrong without transB, so it gives only the weights.
    (w,) = reference_session(made.model(1).SerializeToString()).run(None, made.feeds(1))
    x = d.floats(5, depth if flips else 36)
    made = replace(made, inputs=[x, codes, scales], attributes={**attributes, "transB": flips})
    assert_agree([run(each_level, made)], [x @ (w if flips else w.T)])


def parsed(text, *constants, **arrays):
    header = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]> case '
    model = onnx.parser.parse_model(header + text)
    named = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
    model.graph.initializer.extend([*constants, *named])
    return model


def inspected(troupe, tmp_path, model):
    onnx.save(model, tmp_path / "model.onnx")
    return json.loads(troupe("inspect", "--json", tmp_path / "model.onnx").stdout)


def tied_model(weights):
    """An embedding that is also the output layer, and a sum that needs variants."""
    depth, words = weights.numbers.shape
    zeros = "" if weights.zeros is None else ", zeros"
    form = "bits = {bits}, block_size = {block_size}".format(**weights.attributes)
    return parsed(
        f"""(int64[b, n] ids, float[m, 1] extra) => (float[?, ?, ?] rows, float[?, ?, ?] y) {{
            table = Reshape(codes, shape)
            rows = com.microsoft.GatherBlockQuantized <{form}> (table, ids, scales{zeros})
            x = Add(rows, extra)
            y = com.microsoft.MatMulNBits <K = {depth}, N = {words}, {form}>
                (x, codes, scales{zeros}) }}""",
        codes=weights.codes,
        scales=weights.scales,
        shape=np.array([words, -1]),
        **({"zeros": weights.zeros} if zeros else {}),
    )


@pytest.mark.parametrize(("bits", "zeros"), [(2, "packed"), (4, None), (8, "packed")])
def test_a_tied_table(each_level, bits, zeros):
    d = Dice(bits)
    weights = Weights(d, 320, 1001, bits, zeros=zeros)
    with each_level.load(tied_model(weights).SerializeToString()) as loaded:
        for count, extras in [(40, 40), (3, 1), (1, 4), (0, 0)]:
            ids, extra = d.indices(-1001, 1000, 2, count), d.floats(extras, 1)
            rows, y = loaded.run({"ids": ids, "extra": extra})
            np.testing.assert_array_equal(rows, weights.numbers.T[ids].astype(np.float32))
            assert_agree([y], [((rows + extra) @ weights.numbers).astype(np.float32)])
        rows, _ = loaded.run({"ids": np.array([[7, 1001, -1002]]), "extra": d.floats(3, 1)})
        assert rows.any(2).tolist() == [[True, False, False]]


def test_a_tied_table_is_held_once(troupe, tmp_path):
    weights = Weights(Dice(0), 512, 2048, scale_bits=8)
    held = inspected(troupe, tmp_path, tied_model(weights))["weight_bytes"]
    assert 0 <= held - weights.codes.nbytes - weights.scales.nbytes / 2 < 4096


USES = {
    "MatMul": (0, "y = MatMul(x, w)", lambda x, w: x @ w),
    "Gemm": (0, "y = Gemm <alpha = 2.0> (x, w)", lambda x, w: 2 * x @ w),
    "Gemm transB": (1, "y = Gemm <transB = 1> (x, w)", lambda x, w: x @ w.T),
    "Gather": (1, "y = Gather(w, ids)", lambda x, w: w[[7, -1, 7]]),
    "across blocks": (1, "y = MatMul(x, w)", lambda x, w: x @ w),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [(TensorProto.INT4, -8, 7), (TensorProto.UINT4, 0, 15), (TensorProto.INT8, -128, 127)],
)
def test_dequantize_linear_in_blocks(runtime, troupe, tmp_path, use, dtype, low, high):
    axis, body, formula = USES[use]
    d, side, shape = Dice(0), 200, [200, 200]
    shape[axis] = 7
    codes, zeros = d.indices(low, high, side, side), d.indices(low, high, *shape)
    scales, x = d.floats(*shape), d.floats(3, side)
    model = parsed(
        f"""(float[3, {side}] x) => (float[3, {side}] y) {{
            w = DequantizeLinear <axis = {axis}, block_size = 32> (codes, scales, zeros)
            {body} }}""",
        helper.make_tensor("codes", dtype, codes.shape, codes.ravel()),
        helper.make_tensor("zeros", dtype, shape, zeros.ravel()),
        scales=scales,
        ids=np.array([7, -1, 7]),
    )
    blocks = np.arange(side) // 32
    w = (codes - zeros.take(blocks, axis)) * scales.take(blocks, axis).astype(np.float64)
    with runtime.load(model.SerializeToString()) as loaded:
        assert_agree(loaded.run({"x": x}), [formula(x, w).astype(np.float32)])
    is_encoded = '"codes"' in json.dumps(inspected(troupe, tmp_path, model))
    assert is_encoded == (use != "across blocks")


@pytest.mark.parametrize("is_external", [False, True])
@pytest.mark.parametrize("use", ["DequantizeLinear", "GatherBlockQuantized", "one scale"])
def test_int4_in_a_file_stays_in_4_bits_if_it_has_blocks(
    runtime, troupe, tmp_path, use, is_external
):
    d, rows, columns = Dice(0), 2049, 1024
    stream = d.indices(0, 255, rows * columns // 2).astype(np.uint8)
    codes = (np.stack([stream & 15, stream >> 4], 1).reshape(rows, columns).astype(int) ^ 8) - 8
    bodies = {
        "DequantizeLinear": """w = DequantizeLinear <axis = 1, block_size = 32> (codes, scales)
            y = Gemm <transB = 1> (x, w)""",
        "GatherBlockQuantized": """w = com.microsoft.GatherBlockQuantized <block_size = 32>
            (codes, ids, scales) y = Gemm <transB = 1> (x, w)""",
        "one scale": "w = DequantizeLinear(codes, one) y = Gemm <transB = 1> (x, w)",
    }
    model = parsed(
        f"(float[2, {columns}] x, int64[n] ids) => (float[2, ?] y) {{ {bodies[use]} }}",
        helper.make_tensor("codes", TensorProto.INT4, codes.shape, stream.tobytes(), raw=True),
        scales=np.ones((rows, columns // 32), np.float32),
        one=np.array(1, np.float32),
    )
    path, x = tmp_path / "model.onnx", d.floats(2, columns)
    onnx.save(model, path, save_as_external_data=is_external)
    with runtime.load(path) as loaded:
        assert_agree(loaded.run({"x": x, "ids": np.arange(rows)}), [np.float32(x @ codes.T)])
    held = json.loads(troupe("inspect", "--json", path).stdout)["weight_bytes"]
    assert use == "one scale" or held < 1.2 * stream.size
