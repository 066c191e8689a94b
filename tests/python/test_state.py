"""A state gives what feeding the outputs back would, and holds its values once."""

import asyncio
import json
import subprocess

import numpy as np
import onnx.parser
import pytest

from tests.models.troupe import BUILD
from tests.python import decoders
from tests.python.decoders import BATCH, CASES, HEADER, HEADS, SIZE, heads, troupe


def parsed(graph):
    return onnx.parser.parse_model(HEADER + graph).SerializeToString()


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", CASES)
def test_any_history_agrees_with_runs_that_have_no_state(name, seed):
    decoders.check_against_stateless_runs(CASES[name], seed, 50)


@pytest.mark.parametrize("name", sorted(CASES.keys() - {"window", "recurrent"}))
def test_a_step_copies_no_cache(name):
    decoders.check_that_a_step_copies_no_cache(CASES[name])


def ones(steps):
    return {"x": np.ones((BATCH, HEADS, steps, SIZE), "f4"), "pick": [0]}


def test_growing_holds_one_copy_and_releasing_frees_the_limit():
    runtime = troupe.Runtime(workers=1)
    model = troupe.Model(CASES["concat"].graph, runtime=runtime)
    first, second = model.new_state(), model.new_state()
    runtime.set_memory_limit(6 << 20)
    # A position takes 2 KiB, so a copy of either value would pass the limit.
    while first.length < 2200:
        model.run(ones(8), first)
    with pytest.raises(troupe.ResourceError, match="states hold"):
        while second.length < 2200:
            model.run(ones(8), second)
    del first
    while second.length < 2200:
        model.run(ones(8), second)


@pytest.mark.parametrize("held", [0, 9])
@pytest.mark.parametrize("name", ["concat_fast", "grouped_ragged_fast"])
def test_a_key_too_large_for_float16_fails_the_run(name, held):
    case = CASES[name]
    model = troupe.Model(case.graph, **case.options)
    state = model.new_state()
    if held:
        model.run(ones(held) | case.more(0, held), state)
    before, fed = state.values, ones(1) | case.more(held, 1)
    fed["x"][1, 1, 0, 5] = -7e4
    with pytest.raises(troupe.Error, match="passes 65504"):
        model.run(fed, state)
    np.testing.assert_equal(state.values, before)
    fed["x"][1, 1, 0, 5] = -65504
    assert np.isfinite(model.run(fed, state)["y"]).all()


def test_misuse_is_named():
    model, other = (troupe.Model(CASES["concat"].graph) for _ in range(2))
    with pytest.raises(troupe.InputError, match="another model"):
        other.run(ones(1), model.new_state())
    with pytest.raises(troupe.InputError, match="'present_k' belongs to the state"):
        model.run(ones(1), model.new_state(), out={"present_k": np.zeros(1, "f4")})
    with pytest.raises(troupe.InputError, match="'past_k' is in two pairs"):
        model.new_state({"present_k": "past_k", "present_v": "past_k"})
    with pytest.raises(troupe.InputError, match="'x' is missing"):
        model.run({"pick": [0]}, model.new_state())
    with pytest.raises(troupe.InputError, match="feeds it to a int64 input"):
        past = {name: ones(1)["x"] for name in ("past_k", "past_v")}
        model.run(ones(1) | past, model.new_state({"y": "pick"}))


def test_a_value_of_another_shape_is_not_fed():
    model = troupe.Model(parsed("g (float[2] a) => (float[?] b) { b = Concat<axis = 0>(a, a) }"))
    state = model.new_state({"b": "a"})
    model.run({}, state)
    with pytest.raises(troupe.InputError, match=r"'a' is float32 \[4\]"):
        model.run({}, state)


def test_a_state_outlives_its_model_and_is_batched():
    model = troupe.Model(CASES["recurrent"].graph, runtime=troupe.Runtime(workers=1))
    model.enable_batching(16, {"pick": None})
    states = [model.new_state() for _ in range(16)]

    async def stream(state, scale):
        for _ in range(20):
            await model.run_async({"x": ones(64)["x"] * scale, "pick": [0]}, state)

    async def streams():
        await asyncio.gather(*(stream(state, i / 64) for i, state in enumerate(states)))

    asyncio.run(streams())
    model.close()
    expected = np.zeros(16)
    for _ in range(20):
        expected = np.tanh(expected + np.arange(16) / 64)
    got = [state.values["past_k"].mean() for state in states]
    np.testing.assert_allclose(got, expected, atol=1e-5)


# ---- Encoder-decoder models, as Optimum exports them ----

OWN, CROSS = "past_key_values.0.decoder.key", "past_key_values.0.encoder.key"
PASTS = f"""{heads("x", "steps")}, {heads(f'"{OWN}"', "past_decoder_sequence_length")},
    {heads(f'"{CROSS}"', "encoder_sequence_length_out")}"""
PRESENT = f"""{heads("y", "steps")}, {heads('"present.0.decoder.key"', "total")}"""


def both_attentions(own, cross, result):
    return f"""{result}_own = Attention(x, {own}, {own})
        {result} = Attention({result}_own, {cross}, {cross})"""


def merged(unchanged):
    return parsed(f"""g ({PASTS}, {heads("heard", "frames")}, bool[1] use_cache_branch)
        => ({PRESENT}, {heads('"present.0.encoder.key"', "frames_out")}) {{
        y, "present.0.decoder.key", "present.0.encoder.key" = If(use_cache_branch) <
            then_branch = later () => (a, own, same) {{
                own = Concat<axis = 2>("{OWN}", x)    same = {unchanged}
                {both_attentions("own", f'"{CROSS}"', "a")} }},
            else_branch = first () => (b, fed, cross) {{
                fed = Identity(x)    cross = Tanh(heard)
                {both_attentions("fed", "cross", "b")} }}> }}""")


WITH_PAST = parsed(f"""g ({PASTS}) => ({PRESENT}) {{
    "present.0.decoder.key" = Concat<axis = 2>("{OWN}", x)
    {both_attentions('"present.0.decoder.key"', f'"{CROSS}"', "y")} }}""")


@pytest.mark.parametrize("form", ["passed through", "empty", "left out"])
def test_cross_attention_is_written_once(form):
    random = np.random.default_rng(0)
    heard, *xs = (random.standard_normal((BATCH, HEADS, n, SIZE), "f4") for n in (9, 3, 1, 1, 2))
    empty = f"Constant<value = float[0, {HEADS}, 1, {SIZE}] {{}}>()"
    graphs = {"passed through": merged(f'Identity("{CROSS}")'), "empty": merged(empty)}
    model, plain = troupe.Model(graphs.get(form, WITH_PAST)), troupe.Model(WITH_PAST)
    state, past = model.new_state(), {OWN: heard[:, :, :0], CROSS: np.tanh(heard)}
    for i, x in enumerate(xs):
        if form in graphs:
            more = {"heard": heard, "use_cache_branch": [i > 0]}
        else:
            more = {} if i else {CROSS: past[CROSS]}
        expected = plain.run({"x": x, **past})
        np.testing.assert_allclose(
            model.run({"x": x, **more}, state)["y"], expected["y"], atol=1e-5
        )
        past[OWN] = expected["present.0.decoder.key"]
    state.truncate(2)
    assert [value.shape[2] for value in state.values.values()] == [2, 9]


# ---- The command line and the C example ----

# The next token is the sum of each token times its position plus 1, modulo 7.
COUNTING = parsed("""g (int64[1, steps] input_ids, int64[1, total] attention_mask,
        int64[1, steps] position_ids, int64[1, past] past_terms)
        => (float[1, 1, 7] logits, int64[1, total] present_terms) {
    more = Mul(input_ids, position_ids)    terms = Add(more, input_ids)
    present_terms = Concat<axis = 1>(past_terms, terms)
    shown = Mul(present_terms, attention_mask)    sum = ReduceSum(shown)
    seven = Constant<value_int = 7>()    next = Mod(sum, seven)
    values = Constant<value_floats = [0.0, 1.0]>()    logits = OneHot(next, seven, values) }""")


def continuation(prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(sum(token * (i + 1) for i, token in enumerate(tokens)) % 7)
    return tokens[len(prompt) :]


@pytest.fixture
def counting(tmp_path):
    (tmp_path / "counting.onnx").write_bytes(COUNTING)
    return tmp_path / "counting.onnx"


@pytest.mark.parametrize("clients", [1, 5])
def test_bench_generates(troupe, counting, clients):
    words = ("--generate", 9, "--prompt", 4, "--seconds", 0, "--clients", clients)
    figures = json.loads(troupe("bench", counting, *words, "--json").stdout)
    assert figures["tokens"] == continuation(figures["prompt"], 9)
    assert (len(figures["prompt"]), figures["conversations"]) == (4, clients)
    assert "each token" in troupe("bench", counting, *words).stdout
    assert "needs --generate" in troupe("bench", counting, "--prompt", 4).stderr
    assert "limit" in troupe("bench", counting, *words, "--memory-limit", 1).stderr


def test_the_example_generates(counting):
    printed = subprocess.check_output([BUILD / "examples/generate", counting, "9", "3", "1", "4"])
    assert list(map(int, printed.split())) == continuation([3, 1, 4], 9)


@pytest.mark.parametrize("word", ["abc", "3x", "", "-1", "9" * 20])
def test_the_example_refuses_what_is_no_token_id(counting, word):
    command = [BUILD / "examples/generate", counting, "1", word]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (2, f"'{word}' is not a token id\n")
