"""GroupQueryAttention as ONNX Runtime's model builder writes it, with lengths from a mask."""

import numpy as np
import onnx.parser
import pytest

from tests.models.reference import reference_session
from tests.plugins.devices import launches
from tests.python.decoders import troupe

TEXT = """
    <ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
    g (float[b, s, 128] x, int64[b, t] mask, float[b, 2, p, 16] k, float[b, 2, p, 16] v,
       float[20, 8] cos, float[20, 8] sin) => (float[b, s, 64] y, float[b, 2, n, 16] k2,
       float[b, 2, n, 16] v2) <int64[1] one = {1}, int64 second = {1}> {
        count = ReduceSum<keepdims = 0>(mask, one)
        wide = Sub(count, one)
        last = Cast<to = 6>(wide)
        shape = Shape(mask)
        length = Gather(shape, second)
        total = Cast<to = 6>(length)
        y, k2, v2 = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2,
            do_rotary = 1>(x, "", "", k, v, last, total, cos, sin)
    }"""
WINDOW = 4
MODEL = onnx.parser.parse_model(TEXT).SerializeToString()
SLIDING = onnx.parser.parse_model(
    TEXT.replace("do_rotary", f"sliding_window_cache = 1, local_window_size = {WINDOW}, do_rotary")
).SerializeToString()
PAIRS = {"k2": "k", "v2": "v"}


def test_the_ordinary_case_only_appends():
    found = launches(MODEL)
    assert {launch["primitive"] for launch in found} == {"area", "matmul"}
    assert [launch["method"] for launch in found].count("attention") == 1


@pytest.mark.parametrize(
    ("steps", "past", "total", "lengths"),
    [
        pytest.param(5, 0, 5, [5, 5], id="prompt"),
        pytest.param(1, 6, 7, [7, 7], id="token"),
        pytest.param(3, 4, 7, [7], id="second-prompt"),
        pytest.param(5, 0, 5, [5, 3], id="padded-prompt"),
        pytest.param(1, 6, 7, [7, 4], id="padded-token"),
        pytest.param(1, 6, 7, [4], id="one-padded-token"),
        pytest.param(1, 12, 7, [7, 7], id="spare-room"),
    ],
)
def test_agrees_with_the_reference(runtime, steps, past, total, lengths):
    random, batch = np.random.default_rng(0), len(lengths)
    shapes = {"x": (batch, steps, 128), "cos": (20, 8), "sin": (20, 8)}
    shapes |= dict.fromkeys("kv", (batch, 2, past, 16))
    feeds = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    feeds["mask"] = np.int64(np.arange(total) < np.array(lengths)[:, None])
    expected = reference_session(MODEL).run(None, feeds)
    with runtime.load(MODEL) as loaded:
        got = loaded.run(feeds)
    for i, length in enumerate(lengths):
        np.testing.assert_allclose(got[0][i, :length], expected[0][i, :length], atol=2e-5)
        for mine, theirs in zip(got[1:], expected[1:], strict=True):
            np.testing.assert_allclose(mine[i, :, :length], theirs[i, :, :length], atol=2e-6)


def fed(steps, *lengths):
    random = np.random.default_rng(lengths)
    cos, sin = np.random.default_rng(0).uniform(-1, 1, (2, 20, 8)).astype("f4")
    mask = np.int64(np.arange(max(lengths)) < np.array(lengths)[:, None])
    x = random.standard_normal((len(lengths), steps, 128), np.float32)
    return {"x": x, "mask": mask, "cos": cos, "sin": sin}


def caches(capacity, batch=1):
    return dict.fromkeys("kv", np.zeros((batch, 2, capacity, 16), "f4"))


@pytest.mark.parametrize(
    ("steps", "past", "lengths", "message"),
    [
        (1, 4, [6], "total length is 6, but there are 4 past positions and 1 new"),
        (3, 4, [6], "total length is 6"),
        (3, 8, [2], "total length is 2"),
        (1, 4, [5, 0], "gives a sequence 0 positions, but it needs 1"),
        (3, 8, [7, 2], "gives a sequence 2 positions, but it needs 3"),
    ],
)
def test_lengths_that_the_reference_refuses_are_refused(steps, past, lengths, message):
    feeds = fed(steps, *lengths) | caches(past, len(lengths))
    with pytest.raises(Exception, match=r"sequence_length|seqlens_k"):
        reference_session(MODEL).run(None, feeds)
    with pytest.raises(troupe.InputError, match=message):
        troupe.Model(MODEL).run(feeds)


@pytest.mark.parametrize("graph", [MODEL, SLIDING], ids=["plain", "sliding"])
@pytest.mark.parametrize("given", [{}, caches(2)], ids=["empty", "restored"])
def test_a_cache_that_a_state_has_grown_needs_the_whole_mask(graph, given):
    model = troupe.Model(graph)
    state, held = model.new_state(PAIRS), 8 if given else 6
    model.run(fed(6, held) | given, state)
    before = state.values
    for total in (1, held, held + 2):
        with pytest.raises(troupe.InputError, match=f"is {total}, but there are {held} past"):
            model.run(fed(1, total), state)
        np.testing.assert_equal(state.values, before)
    state.truncate(3)
    with pytest.raises(troupe.InputError, match="there are 3 past"):
        model.run(fed(1, held + 1), state)
    model.run(fed(1, 4), state)
    assert state.length == 4


@pytest.mark.parametrize(
    ("graph", "capacity"),
    [(MODEL, 20), (SLIDING, 0), (SLIDING, WINDOW), (SLIDING, WINDOW + 2)],
    ids=["preallocated", "growing", "window", "window-and-slack"],
)
@pytest.mark.parametrize(
    "history",
    [
        [(2, 2), (1, 3), (3, 6), (1, 7), (1, 8), (9, 17), (1, 18), (2, 20)],
        [(7, 7, 7), *((1, total, total - 3) for total in range(8, 14))],
    ],
    ids=["one", "ragged"],
)
def test_a_conversation_agrees_with_the_reference(graph, capacity, history):
    model, reference, batch = troupe.Model(graph), reference_session(graph), len(history[0]) - 1
    state, given = model.new_state(PAIRS), caches(capacity, batch) if capacity else {}
    mine, theirs = caches(capacity, batch), caches(capacity or 20, batch)
    for steps, *lengths in history:
        feeds = fed(steps, *lengths)
        y, theirs["k"], theirs["v"] = reference.run(None, feeds | theirs)
        np.testing.assert_allclose(model.run(feeds | given, state)["y"], y, atol=2e-5)
        given = {}
        if not capacity:
            continue
        got, mine["k"], mine["v"] = model.run(feeds | mine).values()
        np.testing.assert_allclose(got, y, atol=2e-5)
        for name in "kv":
            assert mine[name].shape == theirs[name].shape
            for i, held in enumerate(lengths):
                while held > capacity:
                    held -= capacity - WINDOW + 1
                np.testing.assert_allclose(
                    mine[name][i, :, :held], theirs[name][i, :, :held], atol=2e-6
                )
    assert state.length == (0 if capacity else history[-1][1])
    if capacity:
        with pytest.raises(troupe.Error, match="'k' is preallocated"):
            state.truncate(2)
