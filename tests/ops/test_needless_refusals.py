"""Valid models that ask for something unusual: computed scales, ranks that data decides, unused
parts, and what ONNX Runtime's tools write."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from tests.models.reference import assert_agree, reference_session
from tests.models.troupe import TroupeError
from tests.ops.nodes import Dice, Node, f32

D = Dice(0)
IMAGE = D.floats(1, 2, 8, 12)


def parse(text, opset=18):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> g {text}')


def check(runtime, model, *feeds):
    data = model.SerializeToString()
    session = reference_session(data)
    for fuse in (True, False):
        with runtime.load(data, fuse=fuse) as loaded:
            for inputs in feeds:
                assert_agree(loaded.run(inputs), session.run(None, inputs))


@pytest.mark.parametrize(
    ("opset", "attributes"),
    [
        (10, 'mode = "nearest"'),
        (10, 'mode = "linear"'),
        (18, 'mode = "nearest"'),
        (18, 'mode = "cubic"'),
        (18, 'mode = "linear", antialias = 1'),
        (19, 'mode = "linear", coordinate_transformation_mode = "half_pixel_symmetric"'),
    ],
)
@pytest.mark.parametrize("scales", ["s = Concat <axis = 0> (ones, r, r)", "s = Pow(r, powers)"])
def test_computed_scales(runtime, opset, attributes, scales):
    model = parse(
        f"""(float[N, 2, H, W] x, float[1] r) => (float[] y)
        <float[2] ones = {{1, 1}}, float[4] powers = {{0, 0, 1, 1}}> {{ {scales}
        y = Resize <{attributes}> (x, {"" if opset == 10 else ","} s) }}""",
        opset,
    )
    check(runtime, model, *({"x": IMAGE, "r": f32([r])} for r in (0.25, 2, 1, 1.5, 0.625)))
    with runtime.load(model.SerializeToString()) as loaded:
        for wrong in (0, -1, np.nan):
            with pytest.raises(TroupeError, match="out of range"):
                loaded.run({"x": IMAGE, "r": f32([wrong])})


def test_scales_from_shapes_before_a_conv(runtime):
    model = parse(
        """(float[N, 2, H, W] x, float[N, 2, P, Q] like) => (float[] y)
        <float[1, 2, 1, 1] w = {2, 3}> {
        a = Shape(like)  b = Shape(x)  c = Cast <to = 1> (a)  d = Cast <to = 1> (b)  s = Div(c, d)
        big = Upsample <mode = "linear"> (x, s)  both = Add(big, like)  y = Conv(both, w) }""",
        9,
    )
    check(runtime, model, *({"x": IMAGE, "like": D.floats(1, 2, 16, q)} for q in (12, 18, 48)))


@pytest.mark.parametrize(
    "rest",
    ["y = Identity(s)", "y = Gather(x, s)", "y = Shape(s)", "t = Squeeze(at)  y = Add(s, t)"],
)
def test_a_rank_that_data_decides(runtime, rest):
    model = parse(f"(float[3] x) => (float[] y) {{ at = NonZero(x)  s = Squeeze(at)  {rest} }}")
    model.graph.output[0].ClearField("type")
    check(runtime, model, *({"x": f32(x)} for x in ([0, 1, 0], [2, 0, 3], [0, 0, 0], [0, 0, 4])))


def test_a_direction_that_data_decides(runtime):
    model = parse("""(float[N] x, float[3] f) => (float[M] y) <int64[1] axis = {0}> {
        i = Cast <to = 7> (f)  start, end, step = Split <num_outputs = 3> (i)
        y = Slice(x, start, end, axis, step) }""")
    bounds = ([1, 6, 2], [5, 0, -2], [99, -99, -1], [2, 4, -1], [-3, 99, 1])
    check(runtime, model, *({"x": D.floats(7), "f": f32(f)} for f in bounds))


def loop_over_rows(step, declared):
    return f"""n = Constant <value_int = 3> ()  yes = Constant <value = bool {{1}}> ()
        y = Loop <body = b (int64 i, bool c) => (bool d, {declared} out) {{
            d = Identity(c)  row = Gather(x, i)  {step} }}> (n, yes)"""


TOTAL = "g = Gather(row, s)  out = ReduceSum <keepdims = 0> (g)"
MIXED = ([[0, 1, 0], [2, 0, 3], [0, 0, 0]], [[4, 5, 6], [0, 0, 7], [8, 0, 0]])


@pytest.mark.parametrize(
    ("nodes", "inputs"),
    [
        (loop_over_rows(f"at = NonZero(row)  s = Squeeze(at)  {TOTAL}", "float"), MIXED),
        (loop_over_rows(f"s = local.Find(row)  {TOTAL}", "float"), MIXED),
        (loop_over_rows("at = NonZero(row)  out = Squeeze(at)", "int64"), [np.eye(3)[[2, 0, 1]]]),
        (loop_over_rows("at = NonZero(row)  out = Squeeze(at)", "int64[]"), [1 - np.eye(3)]),
        (
            "row = ReduceMax <keepdims = 0> (x, top)  s = local.Find(row)  y = Gather(row, s)",
            [*MIXED, np.diag([0, 5, 0])],
        ),
    ],
    ids=["loop", "function in a loop", "declared rank", "undeclared rank", "function"],
)
def test_a_rank_that_data_decides_in_a_loop_or_a_function(runtime, nodes, inputs):
    opsets = 'opset_import: ["": 21, "local": 1]'
    model = onnx.parser.parse_model(f"""<ir_version: 10, {opsets}>
        g (float[3, 3] x) => (float[] y) <int64[1] top = {{0}}> {{ {nodes} }}
        <domain: "local", {opsets}> Find (v) => (s) {{ at = NonZero(v)  s = Squeeze(at) }}""")
    model.graph.output[0].ClearField("type")
    check(runtime, model, *({"x": f32(x)} for x in inputs))


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("masked", [False, True])
def test_a_loop_joins_pieces_of_any_length(runtime, masked, axis):
    """As PyTorch's older exporter writes repeat_interleave."""
    keep = "Compress <axis = 0> ({}, mask)" if masked else "Identity({})"
    model = parse(f"""(float[N, 2] all, int64[N] counts, bool[N] mask) => (float[] y)
        <bool yes = {{1}}, int64[1] width = {{2}}> {{
        x = {keep.format("all")}  r = {keep.format("counts")}  n = Shape(r)
        ones = ConstantOfShape <value = int64[1] {{1}}> (n)
        xs = SplitToSequence(x, ones)  rs = SplitToSequence(r, ones)  empty = SequenceEmpty()
        made = Loop <body = b (int64 i, bool c, seq(float) s) => (bool d, seq(float) t) {{
            d = Identity(c)  row = SequenceAt(xs, i)  times = SequenceAt(rs, i)
            shape = Concat <axis = 0> (times, width)  piece = Expand(row, shape)
            turned = {"Transpose" if axis else "Identity"}(piece)  t = SequenceInsert(s, turned)
        }}> (n, yes, empty)
        y = ConcatFromSequence <axis = {axis}> (made) }}""")
    with runtime.load(model.SerializeToString()) as loaded:
        for count in (1, 7, 50_000):
            x, counts, mask = D.floats(count, 2), D.indices(0, 3, count), D.floats(count) > 0
            (y,) = loaded.run({"all": x, "counts": counts, "mask": mask})
            expected = np.repeat(x, counts * mask if masked else counts, 0)
            np.testing.assert_array_equal(y.T if axis else y, expected)


def test_unread_outputs_of_batch_normalization_still_mean_training(runtime):
    """PyTorch exports standardized weights this way."""
    inputs = [IMAGE, *(f32([2, 3]) + i for i in range(4))]
    model = Node("BatchNormalization", inputs, {}, 1, 9).model(1)
    model.graph.node[0].output.extend("abcd")
    check(runtime, model, {"in0": IMAGE})


@pytest.mark.parametrize(
    "nodes",
    [
        "n = NonZero(m)  s = Squeeze(n, no_axes)  y = Gather(v, s)",
        "t = ReduceMin <keepdims = 0> (m)  k = Cast <to = 9> (t)  y = Dropout(v, zero, k)",
        "s = Compress(v, kept)  q = Cast <to = 3> (s)  y = DequantizeLinear <axis = 0> (q, s)",
        "s = Compress(v, kept)  q = Cast <to = 3> (v)  y = DequantizeLinear <axis = 0> (q, s)",
        "k = Compress <axis = 1> (x, kept)  y = Attention(x, k, k)",
        "k = Compress <axis = 1> (x, kept)  y = Attention(k, k, k, square)",
        "k = Compress <axis = 1> (x, kept)  y = Attention(x, x, x, k)",
        "p = Mul(m, ends)  q = Cast <to = 7> (p)  r = Add(q, crops)  y = Pad(v, r)",
        "p = Mul(m, ends)  q = Cast <to = 7> (p)  r = Sub(q, crops)  y = Pad(v, r)",
        """a = Concat <axis = 0> (v, v)  b = Concat <axis = 0> (a, m)
        s = SequenceConstruct(v, a, b)  t = Sub(m, v)  u = ReduceMax <keepdims = 0> (t)
        k = Cast <to = 7> (u)  y = SequenceAt(s, k)""",
        """s = SequenceConstruct(bias)  n = NonZero(m)  trips = Size(n)
        all = Loop <body = b (int64 i, bool go, seq(float) given) => (bool on, seq(float) more) {
            on = Identity(go)  f = NonZero(v)  row = Cast <to = 1> (f)
            more = SequenceInsert(given, row) }> (trips, , s)
        y = ConcatFromSequence <axis = 0> (all)""",
    ],
)
def test_no_answer_is_assumed_where_data_decides(runtime, nodes):
    model = parse(
        f"""(float[1, 2, 2, 2] x, float[2] v, float[2] m) => (float[] y)
        <float zero = {{0}}, int64[0] no_axes = {{}}, float[1, 2] bias = {{1, 2}},
         float[2, 2] square = {{1, 2, 4, 3}}, float[2] ends = {{1, 1}},
         int64[2] crops = {{-3, 2}}> {{
        kept = Cast <to = 9> (m)  {nodes} }}""",
        24,
    )
    masks = [[1, 1], [1, 0], [0, 3]] + [[0, 0]] * ("Loop" in nodes)
    x = D.floats(1, 2, 2, 2)
    check(runtime, model, *({"x": x, "v": f32([2, 3]), "m": f32(m)} for m in masks))


def test_a_mask_whose_length_data_decides(runtime):
    model = parse(
        """(float[1, 2, 8, 12] x, float[8, 8] bias, bool[8] kept) => (float[] y) {
        mask = Compress <axis = 1> (bias, kept)  y = Attention(x, x, x, mask) }""",
        24,
    )
    with runtime.load(model.SerializeToString()) as loaded:
        for length in (8, 3):
            inputs = {"x": IMAGE, "bias": D.floats(8, 8), "kept": np.arange(8) < length}
            assert_agree(loaded.run(inputs), ReferenceEvaluator(model).run(None, inputs))


@pytest.mark.parametrize("ir_version", [3, 10])
def test_unused_initializers_of_any_type(runtime, ir_version):
    model = parse("(float[2] x) => (float[2] y) { y = Relu(x) }")
    model.ir_version = ir_version
    for name, dtype, values in (("a", TensorProto.COMPLEX64, [1j]), ("b", TensorProto.INT4, [1])):
        model.graph.initializer.append(helper.make_tensor(name, dtype, [1], values))
        if ir_version == 3:
            model.graph.input.append(helper.make_tensor_value_info(name, dtype, [1]))
    with runtime.load(model.SerializeToString()) as loaded:
        assert_agree(loaded.run({"x": f32([-1, 2])}), [f32([0, 2])])


def test_external_data_of_length_zero(runtime, tmp_path):
    model = parse("(float[2] x) => (float[4] y) { y = Concat <axis = 0> (x, none, some) }")
    for name, size in (("none", 0), ("some", 2)):
        tensor = model.graph.initializer.add(name=name, data_type=TensorProto.FLOAT, dims=[size])
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=name)
        tensor.external_data.add(key="length", value="0")
    (tmp_path / "some").write_bytes(f32([3, 4]).tobytes())
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    with runtime.load(tmp_path / "model.onnx") as loaded:
        assert_agree(loaded.run({"x": f32([1, 2])}), [f32([1, 2, 3, 4])])


def test_a_newer_opset_is_reported_once(troupe, tmp_path):
    model = parse("(float[2] x) => (float[2] y) { a = Novel(x)  b = Other(a)  y = Relu(b) }", 99)
    onnx.save(model, tmp_path / "model.onnx")
    (line,) = troupe("inspect", tmp_path / "model.onnx").stderr.splitlines()
    assert "opset 99 of ai.onnx is newer than 29" in line
    assert troupe("--version").stdout.split()[1] in line


def test_inspect_names_every_cause(troupe, tmp_path):
    model = parse("""(complex64[2] x, seq(map(string, float)) m) => (float[2] y)
        { a = ImageDecoder(x)  y = Novel(a, m) }""")
    onnx.save(model, tmp_path / "model.onnx")
    lines = troupe("inspect", tmp_path / "model.onnx").stderr.splitlines()
    causes = ("type complex64", "type map", "ImageDecoder", "Novel")
    assert all(cause in line for cause, line in zip(causes, lines, strict=True))


def microsoft(op, *inputs, **attributes):
    return Node(op, inputs, attributes, 1, 1, "com.microsoft")


def codes(*dims, high=255, dtype=np.uint8):
    return D.indices(0, high, *dims, dtype=dtype)


def nibbles(dtype, *dims):
    values = D.indices(0, 15, *dims) - 8 * (dtype == TensorProto.INT4)
    return values.astype(helper.tensor_dtype_to_np_dtype(dtype))


CONV = (IMAGE, D.floats(4, 2, 3, 3), D.floats(4))
GEMM = (D.floats(3, 5), D.floats(4, 5), D.floats(4))
PICKS = np.int64([[0, 4], [-1, 2]])
BLOCKS = {"block_size": 16}
NODES = [
    microsoft("FusedConv", *CONV, activation="Relu", pads=[1] * 4),
    microsoft("FusedConv", *CONV, activation="Clip", activation_params=[0.0, 0.5]),
    microsoft("FusedConv", *CONV, activation="HardSigmoid", activation_params=[0.3, 0.4]),
    microsoft("FusedConv", *CONV, D.floats(1, 4, 6, 10), activation="Tanh"),
    microsoft("FusedGemm", *GEMM, transB=1, activation="Sigmoid"),
    microsoft("FusedGemm", *GEMM, transB=1, activation="LeakyRelu", activation_alpha=0.3),
    microsoft(
        "FusedGemm", *GEMM, transB=1, activation="Selu", activation_alpha=2.0, activation_gamma=3.0
    ),
    microsoft("QuantizeLinear", IMAGE, f32(0.001), np.array(5, np.int16)),
    microsoft("QuantizeLinear", IMAGE, f32([0.1, 0.02]), np.uint8([9, 99]), axis=1),
    microsoft("DequantizeLinear", codes(3, 2, dtype=np.uint16), f32([1, 2]), np.uint16([3, 4])),
    *(
        microsoft(
            "MatMulBnb4",
            D.floats(3, 21),
            codes(74),
            D.floats(10),
            K=21,
            N=7,
            quant_type=kind,
            **BLOCKS,
        )
        for kind in (0, 1)
    ),
    microsoft("GatherBlockQuantized", codes(5, 24), PICKS, D.floats(5, 3), **BLOCKS),
    microsoft("GatherBlockQuantized", codes(5, 24), PICKS, D.floats(5, 3), codes(5, 2), **BLOCKS),
    microsoft("GatherBlockQuantized", codes(5, 32), PICKS, D.floats(5, 2), bits=8, **BLOCKS),
    *(
        node
        for dtype in (TensorProto.INT4, TensorProto.UINT4)
        for node in (
            microsoft(
                "GatherBlockQuantized", nibbles(dtype, 5, 21), PICKS, D.floats(5, 2), **BLOCKS
            ),
            microsoft(
                "GatherBlockQuantized",
                *(nibbles(dtype, 20, 3), PICKS, D.floats(2, 3), nibbles(dtype, 2, 3)),
                quantize_axis=0,
                **BLOCKS,
            ),
            Node(
                "DequantizeLinear",
                [nibbles(dtype, 21, 3), D.floats(2, 3), nibbles(dtype, 2, 3)],
                {"axis": 0, **BLOCKS},
            ),
        )
    ),
]


@pytest.mark.parametrize("node", NODES, ids=lambda node: node.op)
def test_what_onnx_runtimes_tools_write(runtime, node):
    for fed in (0, 1) if node.inputs[0].dtype.kind in "fiu" else (0,):
        check(runtime, node.model(fed), node.feeds(fed))


def test_a_zero_point_of_four_bits_does_not_quantize_to_eight(runtime):
    model = Node("QuantizeLinear", [IMAGE, f32(0.01)], {}).model(1)
    model.graph.initializer.append(numpy_helper.from_array(nibbles(TensorProto.INT4, 1), "zero"))
    model.graph.node[0].input.append("zero")
    with runtime.load(model.SerializeToString()) as loaded:
        (y,) = loaded.run({"in0": IMAGE})
    assert (y.dtype.name, np.int8(y).min(), np.int8(y).max()) == ("int4", -8, 7)
