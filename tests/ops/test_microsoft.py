"""ONNX Runtime's own fused operators agree with it, and wrong ones are only errors."""

import contextlib

import numpy as np
import pytest

from tests.models.reference import assert_agree, reference_session
from tests.models.troupe import TroupeError
from tests.ops.nodes import Dice, Node, f32, spoil


def node(op, inputs, attributes=None, outputs=1):
    return Node(op, inputs, attributes or {}, outputs, 1, "com.microsoft")


def maybe(d, x):
    return d.one_of(None, x)


def elementwise(d):
    x, (a, b, c) = d.floats(2, 3, 8), d.floats(3, 8)
    return d.one_of(
        node("Gelu", [x]),
        node("BiasGelu", [x, a]),
        node("FastGelu", [x, maybe(d, a)]),
        node("QuickGelu", [x], {"alpha": 1.5}),
        node("SkipLayerNormalization", [x, x[::-1], a, maybe(d, b), maybe(d, c)], {"epsilon": 0.1}),
        node("SkipSimplifiedLayerNormalization", [x, x[::-1], a, maybe(d, b)], {"epsilon": 0.1}),
        Node("SimplifiedLayerNormalization", [x, a], {"axis": -1, "epsilon": 0.1}),
    )


def embeddings(d):
    tokens, segments, positions = d.indices(0, 6, 3, 2, 5, dtype=np.int32)
    words, places, kinds = d.floats(3, 7, 8)
    segments, kinds = d.one_of((None, None), (segments, kinds))
    mask = np.int32([[1, 1, 1, 0, 0], [1] * 5])
    inputs = [tokens, segments, words, places, kinds, *d.floats(2, 8), mask, maybe(d, positions)]
    return node("EmbedLayerNormalization", inputs, {"epsilon": 0.1}, 3)


def products(d):
    """Weights have 7 bits, because with 8 the reference saturates on some processors."""
    flags = dict(zip(("transA", "transB"), d.ints(0, 1, 2), strict=True))
    flags["transBatchA"] = flags["transBatchB"] = d.int(0, 1)
    w, scales, bias = d.indices(-64, 63, 20, 6, dtype=np.int8), d.floats(6), maybe(d, d.floats(6))
    a = d.indices(0, 255, 2, 3, 20, dtype=np.uint8)
    return d.one_of(
        node("FusedMatMul", list(d.floats(2, 3, 3, 3, 3)), {**flags, "alpha": 0.5}),
        node("DynamicQuantizeMatMul", [d.floats(2, 3, 20), w, scales, maybe(d, w[0]), bias]),
        node("MatMulIntegerToFloat", [a, w, f32(0.1), scales, np.array(9, "u1"), w[0], bias]),
    )


def narrow_weights(d):
    bits, size, depth, columns = d.one_of(4, 4, 8), d.one_of(16, 32), d.one_of(40, 96), d.int(1, 9)
    blocks = -(-depth // size)
    w = d.indices(0, 255, columns, blocks, size * bits // 8, dtype=np.uint8)
    zero_points = maybe(d, d.indices(0, 255, columns, -(-blocks * bits // 8), dtype=np.uint8))
    inputs = [d.floats(2, 3, depth), w, d.floats(columns, blocks), zero_points, None]
    attributes = {"K": depth, "N": columns, "bits": bits, "block_size": size}
    return node("MatMulNBits", [*inputs, maybe(d, d.floats(columns))], attributes)


def attentions(d):
    steps, past = d.int(1, 4), d.one_of(0, 3)
    lengths = np.int32([steps + past, max(steps + past - 1, 1)])
    padding = d.one_of(None, lengths, np.int32(np.arange(steps + past) < lengths[:, None]))
    bias = maybe(d, d.floats(2, 2, steps, steps + past))
    attributes = {"num_heads": 2, "unidirectional": d.int(0, 1), "scale": d.one_of(0.0, 0.7)}
    earlier = d.floats(2, 2, 2, past, 4) if past else None
    if d.int(0, 1):
        inputs = [d.floats(2, steps, 6), d.floats(6, 24), d.floats(24), padding, earlier]
        return node("Attention", [*inputs, None if past else bias], attributes, 2)
    inputs = [*d.floats(3, 2, steps, 8), maybe(d, d.floats(24)), padding, bias]
    return node("MultiHeadAttention", [*inputs, *(earlier if past else [])], attributes, 3)


def rotations(d):
    x = d.one_of(d.floats(2, 3, 16), d.floats(2, 2, 3, 8))
    attributes = d.one_of({}, {"rotary_embedding_dim": 4, "num_heads": 2})
    caches = d.floats(2, 9, attributes.get("rotary_embedding_dim", 8) // 2)
    positions = d.one_of(d.indices(0, 8, 2, 3), d.indices(0, 5, 1))
    return node(
        "RotaryEmbedding", [x, positions, *caches], {**attributes, "interleaved": d.int(0, 1)}
    )


def grouped_queries(d):
    batch, steps, past = d.one_of((2, 4, 0), (2, 1, 5), (1, 3, 4))
    parts = [d.floats(batch, steps, 16 * heads) for heads in (4, 2, 2)]
    parts = d.one_of(parts, [np.concatenate(parts, -1), None, None])
    lengths = [np.full(batch, steps + past - 1, np.int32), np.array(steps + past, np.int32)]
    attributes = {
        "num_heads": 4,
        "kv_num_heads": 2,
        "do_rotary": d.int(0, 1),
        "rotary_interleaved": d.int(0, 1),
        "local_window_size": d.one_of(-1, 2),
        "softcap": d.one_of(0.0, 2.0),
    }
    caches = [*d.floats(2, 9, 8)] * attributes["do_rotary"]
    inputs = [*parts, *d.floats(2, batch, 2, past, 16), *lengths, *caches]
    return node("GroupQueryAttention", inputs, attributes, 3)


MAKERS = [elementwise, embeddings, products, narrow_weights, attentions, rotations, grouped_queries]
each_family = pytest.mark.parametrize("make", MAKERS)


@each_family
@pytest.mark.parametrize(("fed", "symbolic"), [(1, False), (99, True)])
def test_agrees_with_the_reference(runtime, make, fed, symbolic):
    for seed in range(30):
        made = make(Dice(seed))
        expected = reference_session(made.model(99).SerializeToString()).run(None, made.feeds(99))
        try:
            with runtime.load(made.model(fed, symbolic=symbolic).SerializeToString()) as loaded:
                assert_agree(loaded.run(made.feeds(fed)), expected)
        except (AssertionError, TroupeError) as error:
            error.add_note(f"seed {seed}: {made.op} {made.attributes}")
            raise


@each_family
def test_a_spoiled_node_runs_or_is_an_error(runtime, make):
    refused = 0
    for seed in range(150):
        dice = Dice(seed)
        made, fed = spoil(make(dice), dice), dice.one_of(0, 1, 99)
        model = made.model(fed, symbolic=dice.int(0, 1)).SerializeToString()
        refused += 1
        with contextlib.suppress(TroupeError), runtime.load(model) as loaded:
            assert len(loaded.run(made.feeds(fed))) == made.outputs
            refused -= 1
    assert refused > 0


@pytest.mark.parametrize("each", [(), (12,)], ids=["by-direction", "by-gate"])
def test_a_quantized_lstm_is_the_lstm_of_its_weights(runtime, each):
    d = Dice(0)
    x, bias = d.floats(4, 2, 5), d.floats(2, 24)
    stored = [d.indices(0, 255, 2, depth, 12, dtype=np.uint8) for depth in (5, 3)]
    scale, zero = np.abs(d.floats(2, *each)) / 99, d.indices(99, 155, 2, *each, dtype=np.uint8)
    weights = [
        ((f32(w) - zero.reshape(2, 1, -1)) * scale.reshape(2, 1, -1)).swapaxes(1, 2) for w in stored
    ]
    attributes = {"hidden_size": 3, "direction": "bidirectional"}
    plain = Node("LSTM", [x, *weights, bias], attributes, 3).model(1).SerializeToString()
    made = node(
        "DynamicQuantizeLSTM", [x, *stored, bias, *[None] * 4, *[scale, zero] * 2], attributes, 3
    )
    with runtime.load(made.model(1).SerializeToString()) as loaded:
        assert_agree(loaded.run({"in0": x}), reference_session(plain).run(None, {"in0": x}))


def test_causal_attention_needs_a_key_for_each_query(runtime):
    inputs = [Dice(0).floats(1, steps, 8) for steps in (5, 3, 3)]
    made = node("MultiHeadAttention", inputs, {"num_heads": 2, "unidirectional": 1})
    with pytest.raises(TroupeError, match="a new key for each query, not 3 for 5"):
        runtime.load(made.model(1).SerializeToString())
