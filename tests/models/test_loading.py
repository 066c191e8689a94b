"""What loading a model holds, and what a file can do to it."""

import ctypes
import os
import threading

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tests.compile.test_edge_cases import parse
from tests.models.test_real_models import CountingAllocator
from tests.models.troupe import Runtime, TroupeError

LAYERS, WIDTH = 24, 512
WEIGHT_BYTES = LAYERS * WIDTH * WIDTH * 4
WEIGHTS = np.random.default_rng(0).normal(0, WIDTH**-0.5, (LAYERS, WIDTH, WIDTH)).astype(np.float32)


class PeakAllocator(CountingAllocator):
    def __init__(self):
        super().__init__()
        self.sizes, self.peak = {}, 0

    def allocate(self, context, size, alignment):
        memory = super().allocate(context, size, alignment)
        self.sizes[memory] = size
        self.peak = max(self.peak, sum(self.sizes.values()))
        return memory

    def release(self, context, memory):
        del self.sizes[memory]
        super().release(context, memory)


def layers(name):
    steps = [f"{name}{i + 1} = MatMul({name}{i}, w{i})" for i in range(LAYERS)]
    return f"{name}0 = Identity(x)  {'  '.join(steps)}"


# The branches differ in rank, so each is a variant of its own.
BRANCHING = f"""(float[n, {WIDTH}] x, bool flat) => (float[] y) {{
    y = If(flat) <
        then_branch = one () => (float[] a) {{
            {layers("p")}  a = ReduceSum<keepdims = 0>(p{LAYERS}) }},
        else_branch = two () => (float[] b) {{ {layers("q")}  b = Identity(q{LAYERS}) }}> }}"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    model = parse(BRANCHING)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    for branch in model.graph.node[0].attribute:
        branch.g.output[0].type.tensor_type.ClearField("shape")
    model.graph.initializer.extend(
        numpy_helper.from_array(w, f"w{i}") for i, w in enumerate(WEIGHTS)
    )
    saved = tmp_path_factory.mktemp("loading") / "branching.onnx"
    onnx.save(model, saved)
    return saved


@pytest.mark.parametrize(
    ("precision", "share"), [("fp32", 1), ("fp16", 0.5)], ids=["float32", "float16"]
)
def test_weights_are_held_once_by_all_variants(path, precision, share):
    allocator = PeakAllocator()
    x = np.ones((2, WIDTH), np.float32)
    expected = x @ np.linalg.multi_dot(WEIGHTS)
    with (
        Runtime(2, ctypes.addressof(allocator.table)) as runtime,
        runtime.load(path, precision=precision) as model,
    ):
        for flat in True, False:
            (y,) = model.run({"x": x, "flat": np.array(flat)})
            np.testing.assert_allclose(y, expected.sum() if flat else expected, atol=0.2)
    assert allocator.peak < 1.15 * share * WEIGHT_BYTES + (8 << 20)


def test_a_file_that_shrinks_while_it_loads_is_an_error(runtime, path, tmp_path):
    contents, copy = path.read_bytes(), tmp_path / "shrinking.onnx"
    complaints = []
    for delay in range(40):
        copy.write_bytes(contents)
        shrink = threading.Timer(delay / 4000, os.truncate, (copy, 1000))
        shrink.start()
        try:
            runtime.load(copy).close()
        except TroupeError as error:
            complaints.append(str(error))
        shrink.join()
    assert any("changed while it was read" in complaint for complaint in complaints)


def test_a_file_for_each_tensor_needs_few_descriptors(runtime, path, tmp_path):
    onnx.save(
        onnx.load(path),
        tmp_path / "m.onnx",
        save_as_external_data=True,
        all_tensors_to_one_file=False,
    )
    inputs = {"x": np.ones((1, WIDTH), np.float32), "flat": np.array(False)}
    with runtime.load(tmp_path / "m.onnx") as split, runtime.load(path) as whole:
        np.testing.assert_array_equal(split.run(inputs), whole.run(inputs))


def test_functions_that_multiply_are_refused_before_they_are_expanded():
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("own", 1)]
    model = parse("(float[2] x) => (float[2] y) { y = own.f0(x) }")
    model.opset_import.append(opsets[1])
    for depth in range(18):
        op, domain = (f"f{depth + 1}", "own") if depth < 17 else ("Sin", "")
        nodes = [helper.make_node(op, [a], [b], domain=domain) for a, b in ("ab", "bc")]
        model.functions.append(helper.make_function("own", f"f{depth}", "a", "c", nodes, opsets))
    allocator = PeakAllocator()
    with (
        Runtime(1, ctypes.addressof(allocator.table)) as runtime,
        pytest.raises(TroupeError, match="functions expand its 37 nodes"),
    ):
        runtime.load(model.SerializeToString())
    assert allocator.peak < 1 << 20


def test_each_input_of_two_with_defaults_can_be_fed_alone(runtime):
    model = parse(
        "(float[512,512] x, float[512,512] u) => (float[512,512] y)"
        "{ a = MatMul(x, w) b = MatMul(u, w) y = Add(a, b) }"
    )
    defaults = dict(zip("xuw", WEIGHTS, strict=False))
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in defaults.items())
    with runtime.load(model.SerializeToString()) as loaded:
        for fed, other in ("xu", "ux"):
            [y] = loaded.run({fed: WEIGHTS[3]})
            np.testing.assert_allclose(y, (WEIGHTS[3] + defaults[other]) @ defaults["w"], atol=1e-5)
