"""The types under 16 bits, code by code against ml_dtypes."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from tests.models.troupe import TroupeError
from tests.ops.nodes import Dice, Node, f32, i64
from tests.ops.test_sweep import parse, run, run_node

E8M0 = np.dtype(ml_dtypes.float8_e8m0fnu)
FLOAT8S = [np.dtype(f"float8_{name}") for name in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")]
FLOATS = FLOAT8S + [np.dtype(name) for name in ("float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn")]
INTEGERS = [np.dtype(name) for name in ("int4", "uint4", "int2", "uint2")]
ALL = [*FLOATS, E8M0, *INTEGERS]


def every_code(dtype):
    info = ml_dtypes.iinfo if dtype in INTEGERS else ml_dtypes.finfo
    return np.arange(2 ** info(dtype).bits, dtype=np.uint8).view(dtype)


def cast(runtime, x, dtype, fed=1, **attributes):
    to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return run_node(runtime, Node("Cast", [x], {"to": to, **attributes}, opset=25), fed)[0]


def assert_same(got, expected):
    """Signs of zero count, but not those of NaN."""
    assert got.dtype == expected.dtype
    got, expected = (np.where(x != x, np.nan, x.astype(np.float64)) for x in (got, expected))
    np.testing.assert_array_equal(got.view(np.int64), expected.view(np.int64), strict=True)


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_every_code_widens_exactly(runtime, dtype):
    codes = every_code(dtype)
    for fed in (0, 1):
        for wide in (np.float32, np.float64, ml_dtypes.bfloat16):
            assert_same(cast(runtime, codes, wide, fed), codes.astype(np.float64).astype(wide))


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("source", [np.float32, np.float64])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_floats_round_once_to_even(runtime, dtype, source, saturate):
    values = every_code(dtype).astype(np.float64)
    values = np.unique(np.abs(values[np.isfinite(values)]))
    largest = values[-1]
    values = np.r_[values, 2 * largest - values[-2]]
    ties = source((values[:-1] + values[1:]) / 2)
    extremes = [1e-45, np.finfo(np.float32).max, np.inf]
    # ml_dtypes goes by way of float32, so what is next to a tie is given as its true result.
    x = np.r_[values, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), extremes]
    rounded = np.r_[values, ties, values[:-1], values[1:], extremes]
    rounded = np.minimum(rounded, largest) if saturate else rounded
    x, rounded = np.r_[x, -x, np.nan], np.r_[rounded, -rounded, np.nan]
    with np.errstate(all="ignore"):
        assert_same(cast(runtime, source(x), dtype, saturate=saturate), rounded.astype(dtype))


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize(
    ("mode", "steps"), [("up", [0, 1, 1, 1]), ("down", [0, 0, 0, 0]), ("nearest", [0, 0, 0, 1])]
)
def test_powers_of_two_round_as_asked(runtime, mode, steps, saturate):
    exponents = np.arange(254)[:, None]
    x = np.r_[np.ldexp([1, 1 + 2**-22, 1.5 - 2**-22, 1.5], exponents - 127).ravel(), 2.0**127]
    outside = [0, 2.0**-128, 1.25 * 2.0**127, np.inf]
    codes = np.r_[
        (exponents + steps).ravel(), 254, [0, 0, 254, 254] if saturate else [255] * 4, 255
    ]
    got = cast(runtime, f32(np.r_[x, outside, np.nan]), E8M0, saturate=saturate, round_mode=mode)
    np.testing.assert_array_equal(got.view(np.uint8), codes)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_wrap_and_spare_bits_are_ignored(runtime, dtype):
    x = np.arange(-300, 300)
    assert_same(cast(runtime, x, dtype), x.astype(dtype))
    assert_same(cast(runtime, f32(x / 4), dtype), i64(np.rint(x / 4)).astype(dtype))
    assert_same(cast(runtime, x.astype(np.uint8).view(dtype), np.int64), i64(x.astype(dtype)))


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_codes_move_and_pass_through_files(runtime, troupe, tmp_path, dtype):
    x = np.resize(every_code(dtype), (3, 87))
    for node in (
        Node("Transpose", [x], {}, opset=25),
        Node("Pad", [x, i64([1, 0, 0, 2]), x[0, 1]], {}, opset=25),
        Node("Gather", [x, i64([2, 0, 0])], {}),
    ):
        (expected,) = ReferenceEvaluator(node.model(1)).run(None, node.feeds(1))
        for fed in (0, 1):
            assert_same(run_node(runtime, node, fed)[0], expected)
    onnx.save(node.model(1), tmp_path / "model.onnx")
    listed = helper.make_tensor("in0", helper.np_dtype_to_tensor_dtype(dtype), [3, 87], f32(x))
    command = ("run", tmp_path / "model.onnx", "-i", tmp_path / "x.pb", "-o", tmp_path)
    for tensor in (numpy_helper.from_array(x), listed):
        onnx.save_tensor(tensor, tmp_path / "x.pb")
        troupe(*command, "--format", "pb")
        got = numpy_helper.to_array(onnx.load_tensor(tmp_path / "output_0.pb"))
        assert_same(got, numpy_helper.to_array(tensor)[[2, 0, 0]])
    troupe(*command)
    np.testing.assert_array_equal(np.load(tmp_path / "output_0.npy"), f32(got))


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS, ids=str)
def test_blocks_with_powers_of_two_as_scales(runtime, dtype):
    x, scale = Dice(0).floats(4, 64) * 9, f32(2.0 ** Dice(1).indices(-3, 3, 4, 2))
    blocks = {"axis": 1, "block_size": 32}
    to = {"output_dtype": helper.np_dtype_to_tensor_dtype(dtype)}
    plain = Node("QuantizeLinear", [x, scale], blocks | to, opset=25)
    (codes,) = ReferenceEvaluator(plain.model(1)).run(None, plain.feeds(1))
    for fed in (0, 2):
        node = Node("QuantizeLinear", [x, scale.astype(E8M0)], blocks | to, opset=25)
        assert_same(run_node(runtime, node, fed)[0], codes)
        node = Node("DequantizeLinear", [codes, scale.astype(E8M0)], blocks, opset=25)
        assert_same(run_node(runtime, node, fed)[0], f32(codes) * scale.repeat(32, 1))


def test_codes_pass_through_branches_and_loops(runtime):
    model = parse("""g (float8e5m2[2] x, float8e5m2[2] z, float[1] f) => (float8e5m2[2] y,
        float8e5m2[3, 2] all) <int64 n = {3}, bool yes = {1}> {
        c = Cast <to = 9> (f)
        first = If <then_branch = a () => (t) { t = Identity(x) },
                    else_branch = b () => (e) { e = Identity(z) }> (c)
        y, all = Loop <body = l (i, go, v) => (more, w, seen) {
            more = Identity(go)  w = Identity(z)  seen = Identity(v) }> (n, yes, first) }""")
    x, z = f32([[1.5, -np.inf], [3, -0.0]]).astype("float8_e5m2")
    for taken, first in ((1, x), (0, z)):
        y, seen = run(runtime, model, x=x, z=z, f=f32([taken]))
        assert_same(y, z)
        assert_same(seen, np.stack([first, z, z]))


def test_bit_casts_need_equal_widths(runtime):
    def bit_cast(x, dtype):
        to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return run_node(runtime, Node("BitCast", [x], {"to": to}, opset=26))[0]

    for a, b in ("int8", "float8_e5m2"), ("float8_e4m3fn", "int8"), ("int4", "float4_e2m1fn"):
        x = np.arange(16 if a == "int4" else 256, dtype=np.uint8).view(a)
        assert_same(bit_cast(x, b), x.view(b))
    with pytest.raises(TroupeError, match="differ in size"):
        bit_cast(x, np.uint8)


@pytest.mark.parametrize("op", ["Add", "Equal", "MatMul", "Max"])
def test_nothing_computes_on_codes(runtime, op):
    x = every_code(FLOAT8S[0])
    with pytest.raises(TroupeError, match="float8_e4m3fn"):
        run_node(runtime, Node(op, [x, x], {}))


@pytest.mark.parametrize("source", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("dtype", FLOAT8S, ids=str)
def test_nan_keeps_its_sign_without_saturation(runtime, dtype, source):
    x = np.copysign(source(np.nan), source([1, -1]))
    for fed in (0, 1):
        assert cast(runtime, x, dtype, fed, saturate=0).tobytes() == x.astype(dtype).tobytes()
