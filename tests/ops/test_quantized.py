"""Products of bytes are exact on every instruction set, and quantised graphs use them."""

import json
import platform

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tests.models.reference import assert_agree, reference_session
from tests.models.troupe import Runtime
from tests.ops.nodes import Dice, Node, f32, window


def random_bytes(d, dtype, *shape):
    return d.indices(0, 255, *shape, dtype=np.uint8).view(dtype)


@pytest.fixture(params=["baseline", "avx2", "avx2-vnni", "avx512", "avx512-vnni", "avx512-paired"])
def each_isa(request, monkeypatch):
    """Each is an upper limit, so a processor that lacks one runs the one below again."""
    if request.param != "baseline" and platform.machine() != "x86_64":
        pytest.skip("not an x86-64 processor")
    monkeypatch.setenv("TROUPE_CPU_ISA", request.param)
    with Runtime(workers=2) as created:
        yield created


def random_conv(d):
    """x, weights and attributes, with sizes on both sides of the kernels' tiles."""
    rank = d.one_of(1, 2, 2, 2, 3)
    attributes = d.one_of(
        window(d, rank), {"kernel_shape": [1] * rank, "strides": d.ints(1, 2, rank)}
    )
    groups, inputs, outputs = d.one_of(
        (1, d.int(1, 70), d.int(1, 70)),
        (1, d.int(1, 9), d.int(190, 420)),
        (d.int(2, 3), d.int(1, 20), d.int(1, 20)),
        (d.one_of(d.int(1, 40), d.int(190, 230)), 1, 1),
    )
    sides = d.ints(5, (40, 14, 6)[rank - 1], rank)
    x = random_bytes(d, d.one_of("u1", "i1"), d.int(1, 2), groups * inputs, *sides)
    shape = (groups * outputs, inputs, *attributes["kernel_shape"])
    return x, random_bytes(d, d.one_of("u1", "i1", "i1"), *shape), {**attributes, "group": groups}


def centred(x, zero_point):
    return x.astype(np.float64) - zero_point


def test_convolutions_of_bytes_are_exact(each_isa):
    for seed in range(60):
        d = Dice(seed)
        x, w, attributes = random_conv(d)
        x_zero = random_bytes(d, x.dtype)
        w_zero = d.one_of(np.zeros((), w.dtype), random_bytes(d, w.dtype, len(w)))
        node = Node("ConvInteger", [x, w, x_zero, w_zero], attributes)
        wide = [centred(x, x_zero), centred(w.T, w_zero).T]
        expected = each_isa.load(Node("Conv", wide, attributes).model(0).SerializeToString())
        with expected, each_isa.load(node.model(1, symbolic=seed % 2).SerializeToString()) as model:
            np.testing.assert_array_equal(model.run({"in0": x}), expected.run({}), f"seed {seed}")


def test_the_largest_bytes_do_not_saturate(each_isa):
    a, b = np.full((7, 300), 255, np.uint8), np.full((300, 70), -128, np.int8)
    with each_isa.load(Node("MatMulInteger", [a, b], {}).model(1).SerializeToString()) as model:
        assert (model.run({"in0": a})[0] == 255 * -128 * 300).all()


@pytest.mark.parametrize("dtype", ["u1", "i1"])
def test_a_few_large_weights_among_small_ones_are_exact(each_isa, dtype):
    """Neighbours that add up to 128 just fit in 16 bits, and those of 129 do not."""
    pairs = np.int8([[127, 1], [127, 2], [-127, -1], [-127, -2], [-128, -128], [127, -128]])
    for seed in range(40):
        d = Dice(seed)
        channels, filters, taps = 2 * d.one_of(d.int(1, 40), 300), d.int(1, 50), d.one_of(1, 3)
        w = d.indices(-60, 60, filters, taps, taps, channels, dtype=np.int8)
        places = d.indices(0, w.size // 2 - 1, w.size // d.one_of(50, 400) + 1)
        w.reshape(-1, 2)[places] = pairs[d.indices(0, len(pairs) - 1, len(places))]
        w, limits = w.transpose(0, 3, 1, 2), np.iinfo(dtype)
        x = random_bytes(d, dtype, d.int(1, 2), channels, d.int(1, 9), d.int(1, 9))
        x[d.floats(*x.shape) > -0.5] = limits.max
        zero, pads = np.array(limits.min, dtype), {"pads": [taps // 2] * 4}
        exact = Node("Conv", [centred(x, zero), centred(w, 0)], pads)
        with (
            each_isa.load(exact.model(0).SerializeToString()) as expected,
            each_isa.load(
                Node("ConvInteger", [x, w, zero], pads).model(1).SerializeToString()
            ) as got,
        ):
            np.testing.assert_array_equal(got.run({"in0": x}), expected.run({}), f"seed {seed}")


def model_of(nodes, x, outputs, constants):
    port = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
    results = [helper.make_empty_tensor_value_info(name) for name in outputs]
    weights = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "case", [port], results, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def between_dequantizers(d, op, x, w, axis, attributes):
    """`axis` has a scale for each index; None for one scale."""
    each = () if axis is None else (w.shape[axis],)
    constants = {
        "x_scale": f32(0.03),
        "x_zero": random_bytes(d, x.dtype),
        "w": w,
        "w_scale": f32(np.abs(d.floats(*each)) / 90),
        "w_zero": d.one_of(np.zeros(each, w.dtype), random_bytes(d, w.dtype, *each)),
    }
    if op != "MatMul":
        constants["bias"] = d.floats(
            w.shape[op == "Gemm" and not attributes["transB"]] if op == "Gemm" else len(w)
        )
    nodes = [
        helper.make_node("DequantizeLinear", ["x", "x_scale", "x_zero"], ["a"]),
        helper.make_node("DequantizeLinear", ["w", "w_scale", "w_zero"], ["b"], axis=axis or 0),
        helper.make_node(op, ["a", "b", *constants.keys() & {"bias"}], ["y"], **attributes),
    ]
    return model_of(nodes, x, d.one_of("y", "y", "yb"), constants)


def random_dequantized(d):
    """A model, its input, and whether it is to be multiplied as bytes."""
    op = d.one_of("Conv", "Gemm", "MatMul")
    if op == "Conv":
        x, w, attributes = random_conv(d)
        channel_axis = 0
    else:
        rows, depth, columns = d.ints(2, 70, 3)
        attributes = (
            {"transA": d.int(0, 1), "transB": d.int(0, 1), "alpha": 0.5} if op == "Gemm" else {}
        )
        x = random_bytes(d, d.one_of("u1", "i1"), *[2] * (op == "MatMul"), rows, depth)
        w = random_bytes(d, d.one_of("u1", "i1"), depth, columns)
        x, w = (m.T.copy() if attributes.get(t) else m for m, t in ((x, "transA"), (w, "transB")))
        channel_axis = 1 - attributes.get("transB", 0)
    axis = d.one_of(None, channel_axis, channel_axis - w.ndim, 1 - channel_axis)
    moves = axis != 1 - channel_axis or w.shape[axis] == 1
    groups = attributes.get("group", 1)
    is_depthwise = w.shape[:2] == (groups, 1)
    is_narrow = groups > 1 and (groups < 8 if is_depthwise else len(w) // groups <= 8)
    return between_dequantizers(d, op, x, w, axis, attributes), x, moves and not is_narrow


@pytest.mark.parametrize("seed", range(40))
def test_products_of_dequantized_tensors_run_on_bytes(runtime, troupe, tmp_path, seed):
    model, x, on_bytes = random_dequantized(Dice(seed))
    onnx.save(model, path := tmp_path / "model.onnx")
    with runtime.load(path) as loaded:
        assert_agree(loaded.run({"x": x}), reference_session(path).run(None, {"x": x}))
    launches = json.loads(troupe("inspect", "--json", path).stdout)["launches"]
    assert any("int8" in (launch["method"] or "") for launch in launches) == on_bytes


def microsoft_node(d):
    dtype = d.one_of("u1", "i1")

    def coded(*shape):
        return [random_bytes(d, dtype, *shape), f32(d.int(1, 9) / 97), random_bytes(d, dtype)]

    image, result = coded(2, 5, 6, 7), coded()[1:]
    # With all 8 bits, the reference saturates on processors that have no dot product.
    weights = [random_bytes(d, "i1", 9, 30) // 2, f32(np.arange(1, 10) / 4001), np.zeros(9, "i1")]
    bias = d.indices(-999, 999, 9, dtype=np.int32)
    op, inputs, attributes = d.one_of(
        (d.one_of("QLinearAdd", "QLinearMul"), [*image, *coded(7), *result], {}),
        ("QLinearAveragePool", [*image, *result], {"kernel_shape": [2, 3]}),
        ("QLinearGlobalAveragePool", [*image, *result], {}),
        ("QLinearLeakyRelu", [*image, *result], {"alpha": 0.2}),
        ("QLinearSigmoid", [*image, *result], {}),
        (
            "QLinearSoftmax",
            [*image, f32(1 / 256), np.array(np.iinfo(dtype).min, dtype)],
            {"axis": 1, "opset": 13},
        ),
        ("QLinearConcat", [*result, *image, *coded(2, 3, 6, 7)], {"axis": 1}),
        (
            "QGemm",
            [*coded(4, 30), *weights, bias, *result * d.int(0, 1)],
            {"transB": 1, "alpha": 2.0},
        ),
    )
    return Node(op, inputs, attributes, opset=1, domain="com.microsoft")


@pytest.mark.parametrize("seed", range(40))
def test_the_quantisers_own_operators_are_within_one_step(runtime, seed):
    """Which way a value that is all but halfway rounds depends on the order of the arithmetic."""
    node = microsoft_node(Dice(seed))
    model, feeds = node.model(1).SerializeToString(), node.feeds(1)
    (expected,) = reference_session(model).run(None, feeds)
    with runtime.load(model) as loaded:
        (actual,) = loaded.run(feeds)
    assert actual.dtype == expected.dtype
    if expected.dtype == np.float32:
        assert_agree([actual], [expected])
    else:
        np.testing.assert_allclose(actual.astype(int), expected, atol=1, rtol=0)
        assert np.mean(actual != expected) < 0.1


class Network:
    def __init__(self, **constants):
        self.constants, self.nodes = constants, []

    def node(self, op, *inputs, **attributes):
        self.nodes.append(helper.make_node(op, inputs, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, value):
        self.constants[name := f"c{len(self.constants)}"] = value
        return name

    def finish(self, x, y):
        return model_of(self.nodes, x, [y], self.constants).SerializeToString(), {"x": x}


def residual_block(d):
    """Convs between quantisers, in the forms that the kernels finish by themselves."""
    dtype, channels = d.one_of("u1", "i1"), d.one_of(3, 16, 21, 200)
    network = Network(six=f32(6), none=f32(0))
    node, constant = network.node, network.constant

    def rounded(x):
        how = constant(f32(d.one_of(1 / 16, 0.07))), constant(random_bytes(d, dtype))
        return node("DequantizeLinear", node("QuantizeLinear", x, *how), *how)

    def conv(x):
        groups = d.one_of(1, channels)
        w = constant(random_bytes(d, "i1", channels, channels // groups, 3, 3))
        scale = f32(np.full(d.one_of((), channels), 0.003 * (groups / channels) ** 0.5))
        w = node("DequantizeLinear", w, constant(scale), axis=0)
        bias = [constant(d.floats(channels))] * d.int(0, 1)
        return node("Conv", x, w, *bias, group=groups, pads=[1] * 4)

    def activated(x):
        return d.one_of(x, node("Relu", x), node("Clip", x, "none", "six"))

    skip = rounded(activated(conv(rounded("x"))))
    y = conv(rounded(activated(conv(skip))))
    y = rounded(conv(rounded(activated(node("Add", d.one_of(y, rounded(y)), skip)))))
    return network.finish(d.floats(2, channels, 5, 7), y)


def bottleneck(d):
    """Convs of many shapes, as a static quantiser writes them: on large maps, or else very wide."""
    dtype, network = d.one_of("u1", "i1"), Network()
    node, constant, step = network.node, network.constant, f32(0.03)

    def rounded(x):
        zero = np.array(np.iinfo(dtype).min + d.one_of(0, d.int(100, 150)), dtype)
        how = constant(step), constant(zero)
        return node("DequantizeLinear", node("QuantizeLinear", x, *how), *how)

    def coded(codes, scales):
        return node("DequantizeLinear", constant(codes), constant(scales), axis=0)

    def conv(x, inputs, filters, taps, stride=1, groups=1):
        scales, dilation = f32(np.full(filters, 0.012 / inputs**0.5 / taps)), d.one_of(1, 1, 2)
        w = coded(random_bytes(d, "i1", filters, inputs, taps, taps), scales)
        bias = coded(d.indices(-999, 999, filters, dtype=np.int32), scales * step)
        shape = {"strides": [stride] * 2, "dilations": [dilation] * 2}
        return node("Conv", x, w, bias, group=groups, pads=[taps // 2 * dilation] * 4, **shape)

    least, most, widest = d.one_of((1, 9, 1400), (10, 60, 200))
    x = d.floats(d.int(1, 2), d.int(1, 7), *d.ints(least, most, 2))
    outer, inner = d.one_of(d.int(1, 130), 32, 64), d.one_of(d.int(1, widest), 64)
    skip = rounded(conv(rounded("x"), x.shape[1], outer, d.one_of(1, 3, 7), d.int(1, 2)))
    y = rounded(conv(skip, outer, inner, d.one_of(1, 3)))
    y = rounded(conv(y, 1, inner, d.one_of(3, 3, 5), groups=inner))
    y = rounded(node("Add", rounded(conv(y, inner, outer, d.one_of(1, 3))), skip))
    y = conv(rounded(conv(y, 1, outer, 3, d.int(1, 4), outer)), outer, inner, 1, d.int(1, 2))
    y = d.one_of(y, rounded(y), node("Relu", y))
    return network.finish(x, node("Transpose", y, perm=[0, 2, 3, 1]))


@pytest.mark.parametrize("draw", [residual_block, bottleneck])
def test_fusing_changes_no_byte(each_isa, draw):
    for seed in range(40):
        model, feeds = draw(Dice(seed))
        with each_isa.load(model) as fused, each_isa.load(model, fuse=False) as plain:
            np.testing.assert_array_equal(fused.run(feeds), plain.run(feeds), f"seed {seed}")


@pytest.mark.parametrize(
    ("bias", "bias_scale", "result"),
    [(5, 0.5, 66), (6, 0.25, 65), (2**31 - 2, 0.5, 255), (-(2**31), 0.5, 0)],
)
def test_an_integer_bias_joins_the_sum_unless_it_differs(each_isa, bias, bias_scale, result):
    """Each sum is 127, in halves. A bias may have another scale, or make it overflow."""
    constants = {"one": f32(1), "half": f32(0.5), "zero": np.uint8(0)}
    constants |= {"w": np.ones((20, 1, 1), "i1"), "b": np.full(20, bias, "i4")}
    nodes = [
        helper.make_node("DequantizeLinear", ["x", "one"], ["a"]),
        helper.make_node("DequantizeLinear", ["w", "half"], ["weights"]),
        helper.make_node("DequantizeLinear", ["b", "b_scale"], ["bias"]),
        helper.make_node("Conv", ["a", "weights", "bias"], ["sums"]),
        helper.make_node("QuantizeLinear", ["sums", "one", "zero"], ["bytes"]),
        helper.make_node("Transpose", ["bytes"], ["y"], perm=[0, 2, 1]),
    ]
    x = np.full((1, 1, 13), 127, np.uint8)
    model = model_of(nodes, x, ["y"], {**constants, "b_scale": f32(bias_scale)})
    with each_isa.load(model.SerializeToString()) as loaded:
        assert (loaded.run({"x": x})[0] == result).all()


def test_results_too_large_for_an_integer_saturate(each_isa):
    d = Dice(4)
    x, w = random_bytes(d, "u1", 13, 8), random_bytes(d, "i1", 8, 70)
    constants = {"scale": f32(1), "y_scale": f32(1e-9), "w": w}
    constants |= {"zero": np.uint8(0), "w_zero": np.int8(0)}
    model = model_of([requantized("QLinearMatMul", "x", "w", "y")], x, ["y"], constants)
    with each_isa.load(model.SerializeToString()) as loaded:
        np.testing.assert_array_equal(loaded.run({"x": x})[0], 255 * (x.astype(int) @ w > 0))


@pytest.mark.parametrize(("rows", "columns"), [(1, 2100), (7, 1300), (50, 2100), (1300, 9)])
def test_wide_and_tall_products_are_requantised_exactly(each_isa, rows, columns):
    d = Dice(rows)
    x, w = random_bytes(d, "i1", rows, 22), random_bytes(d, "i1", 22, columns)
    constants = {"scale": f32(1), "y_scale": f32(512), "w": w}
    constants |= {"zero": np.int8(0), "w_zero": np.int8(0)}
    model = model_of([requantized("QLinearMatMul", "x", "w", "y")], x, ["y"], constants)
    with each_isa.load(model.SerializeToString()) as loaded:
        expected = np.rint(x.astype(int) @ w / 512).clip(-128, 127)
        np.testing.assert_array_equal(loaded.run({"x": x})[0], expected)


def test_a_max_pool_between_quantisers(each_isa):
    for seed in range(40):
        d = Dice(seed)
        rank, dtype = d.int(1, 3), d.one_of("u1", "i1")
        x = random_bytes(d, dtype, d.int(1, 2), *d.ints(5, 8, rank), d.one_of(5, 64, 100))
        zero = random_bytes(d, dtype)
        constants = {
            "scale": f32(d.one_of(0.25, 0.25, -0.25)),
            "zero": zero,
            "next_scale": f32(d.one_of(0.25, 0.25, 0.125)),
            "next_zero": d.one_of(zero, zero, random_bytes(d, dtype)),
        }
        nodes = [
            helper.make_node(
                "Transpose", ["x"], ["image"], perm=[0, rank + 1, *range(1, rank + 1)]
            ),
            helper.make_node("DequantizeLinear", ["image", "scale", "zero"], ["reals"]),
            helper.make_node("MaxPool", ["reals"], ["pooled"], **window(d, rank)),
            helper.make_node("QuantizeLinear", ["pooled", "next_scale", "next_zero"], ["y"]),
        ]
        model = model_of(nodes, x, ["y"], constants).SerializeToString()
        with each_isa.load(model) as loaded:
            assert_agree(loaded.run({"x": x}), reference_session(model).run(None, {"x": x}))


def test_signed_bytes_between_quantisers_give_what_they_would_as_outputs(each_isa):
    """They are held as u8 unless something else reads them."""
    for seed in range(20):
        d = Dice(seed)
        x, each = 9 * d.floats(2, 70, 6, 7), d.one_of((), (), 70)
        x[0, :, 2] = np.nan
        zero = random_bytes(d, "i1", *np.ones(each).shape)
        constants = {"scale": f32(np.full(each, 0.05)), "zero": zero}
        constants["next_zero"] = d.one_of(zero, ~zero)
        nodes = [
            helper.make_node("QuantizeLinear", ["x", "scale", "zero"], ["a"]),
            helper.make_node("DequantizeLinear", ["a", "scale", "zero"], ["b"]),
            helper.make_node("MaxPool", ["b"], ["c"], **window(d, 2)),
            helper.make_node("QuantizeLinear", ["c", "scale", "next_zero"], ["d"]),
            helper.make_node("DequantizeLinear", ["d", "scale", "zero"], ["y"]),
        ]
        results = []
        for outputs in (["y", "a", "d"], ["y", "a"], ["y", "d"], ["y"]):
            model = model_of(nodes, x, outputs, constants).SerializeToString()
            with each_isa.load(model) as loaded:
                results.append(loaded.run({"x": x})[0])
            np.testing.assert_array_equal(results[-1], results[0], f"seed {seed}")


@pytest.mark.parametrize("dtype", ["u1", "i1"])
@pytest.mark.parametrize("fuse", [False, True])
def test_nan_is_quantised_to_the_lowest_code(each_isa, dtype, fuse):
    """Even behind a Relu, which would raise any number to the zero point."""
    d, network = Dice(0), Network(step=f32(0.05), zero=np.array(100, dtype))
    node, x = network.node, d.floats(1, 32, 5, 7)
    w = node("DequantizeLinear", network.constant(random_bytes(d, "i1", 32, 32, 1, 1)), "step")
    rounded = node("DequantizeLinear", node("QuantizeLinear", "x", "step", "zero"), "step", "zero")
    y = node("Relu", node("Add", node("Conv", rounded, w), network.constant(x * np.nan)))
    model, feeds = network.finish(x, node("QuantizeLinear", y, "step", "zero"))
    with each_isa.load(model, fuse=fuse) as loaded:
        np.testing.assert_array_equal(loaded.run(feeds)[0], np.iinfo(dtype).min)


def requantized(op, x, w, y, **attributes):
    scaling = ["scale", "zero", w, "scale", "w_zero", "y_scale", "zero"]
    return helper.make_node(op, [x, *scaling], [y], **attributes)


@pytest.mark.parametrize("method", ["chain", "siblings"])
def test_merged_products_of_bytes_equal_separate_ones(each_isa, troupe, tmp_path, method):
    d = Dice(1)
    if method == "chain":
        shape, outputs = (2, 8, 90, 70), ["c"]
        weights = {"u": (72, 8, 1, 1), "v": (72, 1, 3, 3), "w": (24, 72, 1, 1)}
        nodes = [
            requantized("QLinearConv", "x", "u", "a"),
            requantized("QLinearConv", "a", "v", "b", group=72, pads=[1] * 4),
            requantized("QLinearConv", "b", "w", "c"),
        ]
    else:
        shape, outputs = (50, 40), ["a", "b"]
        weights = {"u": (40, 200), "v": (40, 70)}
        nodes = [
            requantized("QLinearMatMul", "x", w, y) for w, y in zip(weights, outputs, strict=True)
        ]
    constants = {name: random_bytes(d, "i1", *dims) for name, dims in weights.items()}
    constants |= {"scale": np.float32(1), "y_scale": np.float32(256)}
    constants |= {"zero": np.uint8(120), "w_zero": np.int8(0)}
    graph = helper.make_graph(
        nodes,
        method,
        [helper.make_tensor_value_info("x", onnx.TensorProto.UINT8, shape)],
        [helper.make_tensor_value_info(name, onnx.TensorProto.UINT8, None) for name in outputs],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", 21)]
    onnx.save(helper.make_model(graph, opset_imports=opsets), path := tmp_path / "model.onnx")
    launches = json.loads(troupe("inspect", "--json", "--workers", "2", path).stdout)["launches"]
    assert method in [launch["method"] for launch in launches]
    x = {"x": random_bytes(d, "u1", *shape)}
    with each_isa.load(path) as merged, each_isa.load(path, fuse=False) as separate:
        for got, expected in zip(merged.run(x), separate.run(x), strict=True):
            assert len(np.unique(expected)) > 50
            np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("dtype", ["u1", "i1"])
def test_bytes_are_rounded_exactly_in_registers(each_isa, dtype):
    """Scales are powers of two, so every half is a tie, and some results saturate."""
    shapes = [(16, 3, 1, 1), (37, 3, 2, 1), (100, 3, 1, 2), (210, 3, 1, 1), (70, 5, 1, 1)]
    shapes += [(48, 1, 1, 1), (64, 3, 3, 1), (20, 3, 4, 2)]
    for seed, (channels, taps, stride, dilation) in enumerate(shapes):
        d = Dice(seed)
        x, zero = random_bytes(d, dtype, 2, channels, 9, 23), random_bytes(d, dtype)
        for groups in (1, channels):
            constants = {"w": random_bytes(d, "i1", channels, channels // groups, taps, taps)}
            constants |= {"one": np.float32(1), "zero": zero, "w_zero": np.zeros(channels, "i1")}
            constants |= {"scales": np.float32(2.0 ** -(5 + np.arange(channels) % 7))}
            constants |= {"bias": np.arange(channels, dtype=np.int32) * 31 - 900}
            window = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": [taps // 2] * 4}
            operands = ["x", "one", "zero", "w", "scales", "w_zero", "one", "zero", "bias"]
            nodes = [
                helper.make_node("QLinearConv", operands, ["a"], group=groups, **window),
                helper.make_node("Transpose", ["a"], ["y"], perm=[0, 2, 3, 1]),
            ]
            model = model_of(nodes, x, ["y"], constants).SerializeToString()
            if dtype == "u1":  # Without VNNI, ONNX Runtime's sums of u8 by i8 saturate.
                constants |= {name: constants[name].view("u1") ^ 128 for name in ("w", "w_zero")}
            reference = reference_session(model_of(nodes, x, ["y"], constants).SerializeToString())
            with each_isa.load(model) as loaded:
                np.testing.assert_array_equal(loaded.run({"x": x}), reference.run(None, {"x": x}))


@pytest.mark.parametrize(
    ("dtype", "channels", "filters", "is_extreme", "method"),
    [
        ("u1", 32, 40, False, "winograd int8"),
        ("i1", 77, 99, False, "winograd int8"),
        ("u1", 114, 32, True, "winograd int8"),
        ("u1", 115, 32, True, "int8"),
        ("u1", 128, 129, False, "int8"),
    ],
)
def test_winograd_is_exact_on_bytes(
    each_isa, troupe, tmp_path, dtype, channels, filters, is_extreme, method
):
    """114 channels of -128 are the most whose sums it can tell apart. Large layers would take
    too much memory."""
    d = Dice(channels)
    x, zero = random_bytes(d, dtype, 2, channels, 23, 26), random_bytes(d, dtype)
    w = random_bytes(d, "i1", filters, channels, 3, 3)
    if is_extreme:
        w[0], w[1], x[0], zero = -128, 127, 255, np.uint8(0)
        x[1] = np.where(x[1, 0] < 128, 0, 255)
    node = helper.make_node("ConvInteger", ["x", "w", "zero"], ["y"], pads=[1, 0, 2, 1])
    onnx.save(model_of([node], x, ["y"], {"w": w, "zero": zero}), path := tmp_path / "model.onnx")
    launches = json.loads(troupe("inspect", "--json", path).stdout)["launches"]
    assert method in [launch["method"] for launch in launches]
    padded = np.pad(np.float64(x) - zero, [(0, 0), (0, 0), (1, 2), (0, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    with each_isa.load(path) as loaded:
        wanted = np.einsum("ncyxij,mcij->nmyx", windows, np.float64(w), optimize=True)
        np.testing.assert_array_equal(loaded.run({"x": x})[0], wanted)


def test_deep_convs_of_bytes_may_leave_out_lines_of_padding(each_isa):
    for seed in range(30):
        d = Dice(seed)
        dtype, channels, pads = d.one_of("u1", "i1"), d.int(171, 177), d.ints(0, 4, 4)
        x = random_bytes(d, dtype, d.int(1, 3), channels, d.int(3, 6), d.int(3, 20))
        w = random_bytes(d, "i1", d.int(1, 70), channels, 3, d.int(1, 3))
        zero = np.array(np.iinfo(dtype).min + d.one_of(0, 0, 1), dtype)
        node = helper.make_node("ConvInteger", ["x", "w", "zero"], ["y"], pads=pads)
        padded = np.pad(np.float64(x) - zero, [(0, 0), (0, 0), pads[::2], pads[1::2]])
        windows = np.lib.stride_tricks.sliding_window_view(padded, w.shape[2:], (2, 3))
        wanted = np.einsum("ncyxij,mcij->nmyx", windows, np.float64(w), optimize=True)
        model = model_of([node], x, ["y"], {"w": w, "zero": zero})
        with each_isa.load(model.SerializeToString()) as loaded:
            np.testing.assert_array_equal(loaded.run({"x": x})[0], wanted, f"seed {seed}")


@pytest.mark.parametrize("zero", [0, 255])
def test_winograd_is_exact_where_its_transforms_are_largest(each_isa, zero):
    """Each tile, and each filter, has the signs of one point's coefficients."""
    inputs = np.array(
        [[1, 0, -1, 0, 1, 0], [0, -1, -1, 1, 1, 0], [0, 1, -1, -1, 1, 0], [0, 1, 0, -1, 0, 1]]
    )
    tiles = [sign * np.outer(a, b) > 0 for a in inputs for b in inputs for sign in (1, -1)]
    x = np.repeat(255 * np.uint8(tiles)[:, None], 50, axis=1)
    x = np.pad(x, [(0, 0), (0, 0), (0, 20), (0, 20)])
    taps = np.array([[1, 1, 1], [1, -1, 1]])
    filters = [sign * np.outer(a, b) > 0 for a in taps for b in taps for sign in (1, -1)]
    w = np.tile(np.where(filters, 127, -128).astype("i1")[:, None], (8, 50, 1, 1))
    node = helper.make_node("ConvInteger", ["x", "w", "zero"], ["y"])
    model = model_of([node], x, ["y"], {"w": w, "zero": np.uint8(zero)})
    windows = np.lib.stride_tricks.sliding_window_view(np.int32(x[:, 0]) - zero, (3, 3), (1, 2))
    with each_isa.load(model.SerializeToString()) as loaded:
        wanted = 50 * np.einsum("nyxij,mij->nmyx", windows, w[:, 0])
        np.testing.assert_array_equal(loaded.run({"x": x})[0], wanted)


@pytest.mark.parametrize("width", [1, 5])
def test_pooling_bytes_after_a_conv(each_isa, width):
    x = random_bytes(Dice(2), "u1", 2, 70, 9, width)
    constants = {"w": np.eye(70, dtype=np.int8)[..., None, None], "w_zero": np.int8(0)}
    constants |= {"scale": np.float32(1), "y_scale": np.float32(1), "zero": np.uint8(0)}
    graph = helper.make_graph(
        [
            requantized("QLinearConv", "x", "w", "a"),
            helper.make_node("MaxPool", ["a"], ["b"], kernel_shape=[2, 1]),
            requantized("QLinearConv", "b", "w", "y"),
        ],
        "pool",
        [helper.make_tensor_value_info("x", onnx.TensorProto.UINT8, x.shape)],
        [helper.make_tensor_value_info("y", onnx.TensorProto.UINT8, None)],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])
    with each_isa.load(model.SerializeToString()) as loaded:
        np.testing.assert_array_equal(
            loaded.run({"x": x})[0], np.maximum(x[:, :, 1:], x[:, :, :-1])
        )


def test_integer_products_stay_exact_at_the_fast_precision(troupe, tmp_path):
    """Weights with a batch axis are multiplied as floats."""
    d = Dice(3)
    a, b = random_bytes(d, "u1", 1, 9, 200), random_bytes(d, "i1", 1, 200, 64)
    onnx.save(Node("MatMulInteger", [a, b], {}).model(1), path := tmp_path / "model.onnx")
    np.save(tmp_path / "a.npy", a)
    troupe("run", path, "-i", f"in0={tmp_path}/a.npy", "-o", tmp_path, "--precision", "fast")
    np.testing.assert_array_equal(np.load(tmp_path / "output_0.npy"), a.astype(np.int32) @ b)
