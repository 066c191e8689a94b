"""16-bit floats: nothing overflows between operators, and no result depends on fusion."""

import itertools

import numpy as np
import pytest

from tests.compile.test_edge_cases import with_constants

INF = float("inf")


def halves(values):
    return np.array(values, np.float16)


@pytest.fixture
def device(runtime):
    """tests/vulkan runs these again with its own."""
    return runtime


def run_every_form(device, text, operands):
    for fuse, constants in itertools.product([True, False], [{}, operands]):
        with device.load(with_constants(text, constants), fuse=fuse) as model:
            yield model.run({} if constants else operands)


X = {"x": halves([180, 240])}
SIGNATURE = "(float16[2] x) => (float16[n] y)"
CASES = {
    "length": (
        f"{SIGNATURE} {{ s = Mul(x, x) t = ReduceSum(s) r = Sqrt(t) y = Div(x, r) }}",
        X,
        [halves([0.6, 0.8])],
    ),
    "an overflowing output is also read": (
        "(float16[1] x) => (float16[1] y, float16[1] s) { s = Mul(x, x) y = Sqrt(s) }",
        {"x": halves([300])},
        [halves([300]), halves([INF])],
    ),
    "scores before their scale": (
        """(float16[1, 2] q, float16[2, 2] k, float16 c) => (float16[1, 2] y) {
            s = MatMul(q, k) t = Mul(s, c) y = Softmax(t) }""",
        {"q": halves([[200, 200]]), "k": halves([[200, 200]] * 2), "c": halves(0.125)},
        [halves([[0.5, 0.5]])],
    ),
    "a conv": (
        """(float16[1, 1, 2] x, float16[1, 1, 2] w) => (float16[1, 1, 1] y) {
            s = Conv(x, w) y = Sqrt(s) }""",
        {"x": halves([[[180, 240]]]), "w": halves([[[180, 240]]])},
        [halves([[[300]]])],
    ),
    "moved about": (
        f"""{SIGNATURE} <int64[3] at = {{3, 0, 2}}, int64[1] k = {{2}}, int64 first = {{0}}> {{
            s = Mul(x, x) c = CumSum(s, first) j = Concat<axis = 0>(x, c) g = Gather(j, at)
            t, unused = TopK(g, k) y = Sqrt(t) }}""",
        X,
        [halves([300, 180])],
    ),
    "scattered": (
        f"""{SIGNATURE} <int64[2] at = {{1, 0}}> {{
            s = Mul(x, x) t = Add(s, s) u = Add(t, t)
            v = ScatterElements(x, at, u) y = Sqrt(v) }}""",
        X,
        [halves([480, 360])],
    ),
    "carried by a loop": (
        f"""{SIGNATURE} <int64 trips = {{4}}> {{
            s, each = Loop(trips, , x) <body =
                body (int64 i, bool c, float16[2] a) => (bool d, float16[2] b, float16[2] e) {{
                d = Identity(c) t = Add(a, a) u = Add(t, t) b = Add(u, u) e = Identity(b) }}>
            m = ReduceMax<axes = [0], keepdims = 0>(each)
            r = Div(m, s) v = Div(s, x) y = Mul(v, r) }}""",
        X,
        [halves([4096, 4096])],
    ),
    "from a branch": (
        f"""{SIGNATURE} {{
            low = ReduceMin(x) high = ReduceMax(x) c = Less(low, high)
            s = If(c) <then_branch = yes () => (float16[2] a) {{ t = Mul(x, x) a = Add(t, t) }},
                       else_branch = no () => (float16[2] b) {{ b = Identity(x) }}>
            y = Div(s, x) }}""",
        X,
        [halves([360, 480])],
    ),
    "a cast rounds, but overflows only if nothing follows": (
        """(float[2] x) => (float16[2] h, float[2] back, bool[2] infinite, float[2] y) {
            h = Cast<to = 10>(x) back = Cast<to = 1>(h) infinite = IsInf(h)
            n = Neg(h) y = Cast<to = 1>(n) }""",
        {"x": np.float32([2049, 9e4])},
        [halves([2048, INF]), np.float32([2048, INF]), np.bool_([0, 1]), np.float32([-2048, -9e4])],
    ),
    "bfloat16 keeps its small terms": (
        """(float[2] x) => (float[2] y) {
            b = Cast<to = 16>(x) s = ReduceSum(b) t = Sub(s, b) y = Cast<to = 1>(t) }""",
        {"x": np.float32([1024, 1])},
        [np.float32([1, 1024])],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_value(device, case):
    text, operands, expected = CASES[case]
    for outputs in run_every_form(device, text, operands):
        for got, wanted in zip(outputs, expected, strict=True):
            np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize("seed", range(12))
def test_fusion_changes_no_bit(device, seed):
    random = np.random.default_rng(seed)
    names, lines = ["a", "b"], []
    for step in range(10):
        op = random.choice(["Add", "Sub", "Mul", "Div", "Max", "Abs", "Tanh", "Sigmoid", "Floor"])
        arguments = random.choice(names[-3:], 2 if op in ("Add", "Sub", "Mul", "Div", "Max") else 1)
        names.append(f"v{step}")
        lines.append(f"v{step} = {op}({', '.join(arguments)})")
    text = f"""(float16[500] a, float16[500] b) => (float16[500] v5, float16[500] v9) {{
        {" ".join(lines)} }}"""
    operands = {name: halves(random.normal(0, 100, 500)) for name in "ab"}
    results = []
    for fuse in True, False:
        with device.load(with_constants(text, {}), fuse=fuse) as model:
            results.append(model.run(operands))
    np.testing.assert_array_equal(*results)
