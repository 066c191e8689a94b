"""Small models that carry state, and a seeded check of a state against runs without one."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import onnx.parser
import pytest

import tests.models.troupe  # noqa: F401
import troupe

HEADER = '<ir_version: 10, opset_import: ["" : 24, "com.microsoft" : 1]>\n'
Arrays = dict[str, Any]
BATCH, HEADS, SIZE, SLOTS = 2, 2, 64, 700


def decoder(inputs: str, outputs: str, body: str, dtype: str = "float") -> bytes:
    """Each ends in a Gather by `pick`, so that a run can fail after it has written its state."""
    model = onnx.parser.parse_model(
        f"""{HEADER} g ({inputs}, int64[p] pick) => ({dtype}[?, ?, ?, ?] y, {outputs}) {{
        {body}
        y = Gather<axis = 3>(attended, pick) }}"""
    )
    return bytes(model.SerializeToString())


def attend(keys: str, values: str) -> str:
    return f"""flipped = Transpose<perm = [0, 1, 3, 2]>({keys})
        scores = MatMul(x, flipped)    weights = Softmax(scores)
        attended = MatMul(weights, {values})"""


def heads(name: str, length: int | str, dtype: str = "float", size: int | str = SIZE) -> str:
    return f"{dtype}[batch, {HEADS}, {length}, {size}] {name}"


def concat(dtype: str) -> bytes:
    return decoder(
        f"{heads('x', 'steps', dtype)}, {heads('past_k', 'past', dtype, 'size')}, "
        + heads("past_v", "past", dtype),
        f"{heads('present_k', 'total', dtype)}, {heads('present_v', 'total', dtype)}",
        f"""minus = Neg(x)    present_k = Concat<axis = 2>(past_k, x)
        present_v = Concat<axis = 2>(past_v, minus)    {attend("present_k", "present_v")}""",
        dtype,
    )


# The new positions come from products, whose epilogues write them.
PROJECTED = decoder(
    f"{heads('x', 'steps')}, {heads('past_k', 'past')}, {heads('past_v', 'past')}",
    f"{heads('present_k', 'total')}, {heads('present_v', 'total')}",
    f"""shape = Constant<value_ints = [{SIZE}, {SIZE}]>()    zeros = ConstantOfShape(shape)
    eye = EyeLike(zeros)    shifted = EyeLike<k = 1>(zeros)
    k = MatMul(x, eye)    v = MatMul(x, shifted)
    present_k = Concat<axis = 2>(past_k, k)    present_v = Concat<axis = 2>(past_v, v)
    {attend("present_k", "present_v")}""",
)
STANDARD = decoder(
    f"{heads('x', 'steps')}, {heads('past_k', 'past')}, {heads('past_v', 'past')}",
    f"{heads('present_k', 'total')}, {heads('present_v', 'total')}",
    """minus = Neg(x)
    attended, present_k, present_v = Attention<is_causal = 1>(x, x, minus, , past_k, past_v)""",
)
GROUPED = decoder(
    f"{heads('x', 'steps')}, {heads('past_k', 'past')}, {heads('past_v', 'past')}, "
    "int64[batch, total] mask",
    f"{heads('present_k', 'total')}, {heads('present_v', 'total')}",
    f"""flat = Constant<value_ints = [0, 0, -1]>()    one = Constant<value_int = 1>()
    ones = Constant<value_ints = [1]>()
    moved = Transpose<perm = [0, 2, 1, 3]>(x)    k = Reshape(moved, flat)    v = Neg(k)
    q = Concat<axis = 2>(k, v)
    lengths = ReduceSum(mask, ones)    before = Sub(lengths, ones)    last = Cast<to = 6>(before)
    shape = Shape(mask)    width = Gather(shape, one)    total = Cast<to = 6>(width)
    merged, present_k, present_v = com.microsoft.GroupQueryAttention
        <num_heads = {2 * HEADS}, kv_num_heads = {HEADS}>(q, k, v, past_k, past_v, last, total)
    attended = Unsqueeze(merged, ones)""",
)
SCATTER = decoder(
    f"{heads('x', 'steps')}, {heads('past_k', SLOTS)}, int64[batch] at",
    heads("present_k", SLOTS),
    f"""present_k = TensorScatter<mode = "circular">(past_k, x, at)
    {attend("present_k", "present_k")}""",
)
# It keeps the last five positions, so its next value is a new tensor each time.
WINDOW = decoder(
    f"{heads('x', 'steps')}, {heads('past_k', 'past')}",
    heads("present_k", "kept"),
    f"""all = Concat<axis = 2>(past_k, x)
    first = Constant<value_ints = [-5]>()    end = Constant<value_ints = [99999]>()
    axis = Constant<value_ints = [2]>()    present_k = Slice(all, first, end, axis)
    {attend("all", "all")}""",
)
RECURRENT = decoder(
    f"{heads('x', 'steps')}, {heads('past_k', 1)}",
    heads("present_k", 1),
    """axis = Constant<value_ints = [2]>()    mean = ReduceMean(x, axis)
    sum = Add(mean, past_k)    present_k = Tanh(sum)    attended = Add(x, present_k)""",
)


@dataclass
class Case:
    graph: bytes
    grows: bool = True
    dtype: str = "f4"
    first_length: int = 0
    tolerance: float = 2e-5
    options: dict[str, Any] = field(default_factory=dict)
    # More inputs, from the positions held and those fed.
    more: Callable[[int, int], Arrays] = lambda held, steps: {}


def ragged(held: int, steps: int) -> Arrays:
    mask = np.ones((BATCH, held + steps), "i8")
    mask[1, held + steps - min(held, 3) :] = 0
    return {"mask": mask}


CASES = {
    "concat": Case(concat("float")),
    "concat_unfused": Case(concat("float"), options={"fuse": False}),
    # These two keep 16 bits of the new keys, which a run without state has in float32.
    "concat_fast": Case(concat("float"), tolerance=4e-3, options={"precision": "fast"}),
    "concat_float16": Case(concat("float16"), dtype="f2", tolerance=4e-3),
    "projected": Case(PROJECTED),
    "standard": Case(STANDARD),
    "grouped": Case(
        GROUPED, more=lambda held, steps: {"mask": np.ones((BATCH, held + steps), "i8")}
    ),
    # The second sequence is shorter, so its new positions overwrite old ones.
    "grouped_ragged": Case(GROUPED, more=ragged),
    "grouped_ragged_fast": Case(
        GROUPED, tolerance=4e-3, options={"precision": "fast"}, more=ragged
    ),
    "scatter": Case(
        SCATTER,
        grows=False,
        first_length=SLOTS,
        more=lambda held, steps: {"at": np.array([steps * 37, SLOTS - 1])},
    ),
    "window": Case(WINDOW),
    "recurrent": Case(RECURRENT, grows=False, first_length=1),
}


CHANCES = {"step": 0.55, "give": 0.04, "fail": 0.17, "cut": 0.11, "clone": 0.11, "reset": 0.02}


def check_against_stateless_runs(
    case: Case, seed: int, actions: int, device: str | None = None
) -> None:
    random = np.random.default_rng(seed)
    runtime = troupe.Runtime(workers=2)
    model = troupe.Model(case.graph, runtime=runtime, device=device, **case.options)
    plain = troupe.Model(case.graph)
    names = [port.name for port in model.inputs if port.name.startswith("past_")]
    zeros = dict.fromkeys(names, np.zeros((BATCH, HEADS, case.first_length, SIZE), case.dtype))
    close: dict[str, Any] = {"rtol": case.tolerance, "atol": case.tolerance}

    def noise(steps: int) -> Any:
        return (random.standard_normal((BATCH, HEADS, steps, SIZE)) / 4).astype(case.dtype)

    def inputs(past: Arrays) -> Arrays:
        steps = int(random.choice([1, 1, 1, 2, 7, 90]))
        more = case.more(past["past_k"].shape[2], steps)
        return {"x": noise(steps), "pick": np.arange(SIZE), **more}

    def step(state: troupe.State, past: Arrays, given: Arrays) -> Arrays:
        fed = inputs({**past, **given}) | given
        if random.random() < 0.3:
            got = asyncio.run(model.run_async(fed, state))
        else:
            got = model.run(fed, state)
        expected = plain.run(past | fed)
        assert list(got) == ["y"]
        np.testing.assert_allclose(got["y"], expected["y"], **close)
        return {name: expected[name.replace("past", "present")] for name in names}

    def fail(state: troupe.State, past: Arrays, how: str) -> None:
        before, fed = state.values, inputs(past)
        options: dict[str, Any] = {}
        if how == "index":
            fed["pick"] = fed["pick"] + 999
        elif how == "stop":
            options["stop_flag"] = bytearray([1])
        elif how == "buffer":
            options["out"] = {"y": np.zeros((1, 1, 1, 1), case.dtype)}
        else:
            runtime.set_memory_limit(64)
        with pytest.raises(troupe.Error):
            model.run(fed, state, **options)
        runtime.set_memory_limit(int(random.choice([0, 1 << 28])))
        np.testing.assert_equal(state.values, before)

    live = [(model.new_state(), zeros)]
    for _ in range(actions):
        index = random.integers(len(live))
        state, past = live[index]
        action = random.choice(list(CHANCES), p=list(CHANCES.values()))
        if action == "step":
            past = step(state, past, {})
        elif action == "give":
            length = case.first_length or int(random.integers(4))
            past = step(state, past, {name: noise(length) for name in names})
        elif action == "fail":
            fail(state, past, random.choice(["index", "stop", "buffer", "limit"]))
        elif action == "cut" and not case.grows:
            with pytest.raises(troupe.Error, match="cannot be cut back"):
                state.truncate(0)
        elif action == "cut":
            length = int(random.integers(past["past_k"].shape[2] + 2))
            state.truncate(length)
            past = {k: v[:, :, :length] for k, v in past.items()}
        elif action == "clone":
            live.append((state.clone(), past))
        else:
            state.reset()
            past = zeros
        live[index] = (state, past)
        assert state.length == (past["past_k"].shape[2] if case.grows else 0)
        if len(live) > 3:
            del live[random.integers(len(live))]
    for state, past in live:
        for name, value in state.values.items():
            np.testing.assert_allclose(value, past[name], **close)


def check_that_a_step_copies_no_cache(case: Case, device: str | None = None) -> None:
    """Under a limit that has no room for a second copy of even one value."""
    runtime = troupe.Runtime(workers=1)
    model = troupe.Model(case.graph, runtime=runtime, device=device, **case.options)
    state = model.new_state()

    def step(steps: int) -> None:
        x = np.ones((BATCH, HEADS, steps, SIZE), case.dtype)
        model.run({"x": x, "pick": [0], **case.more(state.length, steps)}, state)

    step(SLOTS - 20)
    values = state.values
    is_narrow = case.dtype == "f2" or case.options.get("precision") == "fast"
    value_bytes = values["past_k"].size * (2 if is_narrow else 4)
    # Without a limit, a value that grows got twice the room that it needed.
    room = value_bytes * len(values) * (2 if case.grows else 1)
    runtime.set_memory_limit(room + value_bytes * 9 // 10)
    for _ in range(10):
        step(1)
    runtime.set_memory_limit(value_bytes * len(values))
    with pytest.raises(troupe.ResourceError, match="states hold"):
        step(1)
