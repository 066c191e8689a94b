"""Weights that stay narrow on the device, and a small decoder that needs no fallback."""

import numpy as np
import pytest

from tests.accuracy import test_codes
from tests.accuracy.test_codes import Weights
from tests.models.reference import assert_agree
from tests.ops.nodes import Dice, Node, f32
from tests.plugins.devices import DeviceRuntime, launches
from tests.python.decoders import troupe


@pytest.fixture
def device():
    with DeviceRuntime("vulkan", strict=True) as runtime:
        yield runtime


@pytest.mark.parametrize(
    "form",
    [
        (100, 33, 2, 16, "packed", 8),
        (1000, 16, 8, 128, "floats", 32),
        (15, 7, 4, 64, None, 11),
    ],
    ids=str,
)
def test_products_by_codes(device, form):
    d = Dice(0)
    weights = Weights(d, *form)
    graph = weights.product(d.floats(2, form[0])).model(1, symbolic=True).SerializeToString()
    with device.load(graph) as model:
        for count in (1, 6, 20):
            x = d.floats(count, form[0])
            test_codes.assert_within_bound(model.run({"in0": x})[0], x, weights, np.inf)


def test_levels(device):
    test_codes.test_levels_of_bitsandbytes(device, 1, 128, 1)


def test_a_tied_table_is_held_once():
    d = Dice(0)
    weights = Weights(d, 256, 4000, zeros="packed")
    graph = test_codes.tied_model(weights).SerializeToString()
    ids, extra = d.indices(-4000, 3999, 1, 3), d.floats(3, 1)
    room = weights.codes.nbytes * 19 // 10
    with (
        DeviceRuntime(f"vulkan:memory={room}", strict=True) as runtime,
        runtime.load(graph) as model,
    ):
        rows, y = model.run({"ids": ids, "extra": extra})
    np.testing.assert_array_equal(rows, f32(weights.numbers.T[ids]))
    assert_agree([y], [f32((rows + extra) @ weights.numbers)])


@pytest.mark.parametrize(("depth", "flips"), [(128, 0), (203, 1)])
def test_fast_keeps_its_limit_and_float32s_range(device, depth, flips):
    d = Dice(0)
    x, w = np.abs(d.floats(12, depth)), d.floats(depth, 19) * f32(np.logspace(-30, 30, 19))
    x[1], w[:, 1] = 1, 1 + 2**-11  # Every weight is rounded the same way, and as far as can be.
    x[2], w[:, 2] = 1e-6, np.finfo(np.float32).max
    x[:, 0], w[1:, 2] = 1e-6, 0
    x[11, 5], w[5, 3] = np.inf, 1e-38 * 2**20
    made = Node("Gemm", [x, w.T.copy() if flips else w], {"transB": flips})
    graph = made.model(1, symbolic=True).SerializeToString()
    assert "float16" in launches(graph, "--device", "vulkan", "--precision", "fast")[1]["method"]
    with np.errstate(invalid="ignore"):
        exact = (np.float64(x)[:, :, None] * w).sum(1)
    lengths = np.outer(np.linalg.norm(np.float64(x), axis=1), np.linalg.norm(np.float64(w), axis=0))
    with device.load(graph, precision="fast") as model:
        for count in (4, 12):
            [y] = model.run({"in0": x[:count]})
            error = np.abs(y[:11] - exact[:count][:11])
            assert (error <= 5e-5 * depth**0.5 * lengths[:count][:11]).all()
    np.testing.assert_array_equal(y[11], exact[11])


def decoder(d, width=64, words=96):
    """One layer with the operators that ONNX Runtime's builder writes, and a tied table."""
    arrays = {"ones": np.array([1]), "one": np.array(1), "gain": 1 + d.floats(width) / 4}
    angles = np.outer(np.arange(256), 0.3 ** np.arange(8))
    arrays |= {"cos": f32(np.cos(angles)), "sin": f32(np.sin(angles))}
    arrays["shape"] = np.array([words, -1])

    def product(name, x, depth, columns):
        weights = Weights(d, depth, columns)
        arrays[f"{name}_codes"], arrays[f"{name}_scales"] = weights.codes, weights.scales
        return f"""{name} = com.microsoft.MatMulNBits
            <K = {depth}, N = {columns}, bits = 4, block_size = 32>
            ({x}, {name}_codes, {name}_scales)"""

    def cache(name, length):
        return f"float[batch, 2, {length}, 16] {name}"

    text = f"""(int64[batch, steps] ids, int64[batch, total] mask, {cache("past_k", "past")},
        {cache("past_v", "past")}) => (float[batch, steps, {words}] logits,
        {cache("present_k", "total")}, {cache("present_v", "total")}) {{
        lengths = ReduceSum(mask, ones)    before = Sub(lengths, ones)
        last = Cast<to = 6>(before)
        sizes = Shape(mask)    wide = Gather(sizes, one)    total = Cast<to = 6>(wide)
        table = Reshape(logits_codes, shape)
        x = com.microsoft.GatherBlockQuantized<bits = 4, block_size = 32>(table, ids, logits_scales)
        normal = SimplifiedLayerNormalization(x, gain)
        {product("qkv", "normal", width, 2 * width)}
        attended, present_k, present_v = com.microsoft.GroupQueryAttention
            <num_heads = 4, kv_num_heads = 2, do_rotary = 1>
            (qkv, , , past_k, past_v, last, total, cos, sin)
        {product("mixed", "attended", width, width)}
        inner, , , skip = com.microsoft.SkipSimplifiedLayerNormalization(x, mixed, gain)
        {product("gate", "inner", width, 96)}    {product("up", "inner", width, 96)}
        open = Sigmoid(gate)    active = Mul(gate, open)    hidden = Mul(active, up)
        {product("down", "hidden", 96, width)}
        final = com.microsoft.SkipSimplifiedLayerNormalization(skip, down, gain)
        {product("logits", "final", width, words)} }}"""
    return test_codes.parsed(text, **arrays).SerializeToString()


def test_a_decoder_gives_the_cpus_logits_and_a_token_costs_little(spy):
    graph, prompt, tokens = decoder(Dice(0)), 10, 36
    card = troupe.Model(graph, device="vulkan:staging=1", strict_device=True)
    cpu = troupe.Model(graph)
    card_state, cpu_state = card.new_state(), cpu.new_state()
    ids = np.arange(prompt)[None]
    costs = []
    for total in range(prompt, prompt + tokens):
        inputs = {"ids": ids, "mask": np.ones((1, total), np.int64)}
        expected = cpu.run(inputs, cpu_state)["logits"]
        spy.take("copied_bytes", "dispatches", "pipelines")
        assert_agree([card.run(inputs, card_state)["logits"]], [expected])
        costs.append(spy.take("copied_bytes", "dispatches", "pipelines"))
        ids = expected[:, -1:].argmax(2)
    copied, recorded, compiled = np.transpose(costs[2:])
    # Copies are counted when they are recorded. All of a token's are smaller than the first cache.
    assert 0 < copied.max() < 256 * prompt
    assert np.count_nonzero(recorded) <= tokens // 6
    assert not compiled.any()
