"""Started runs with states of any lengths share their products, and give what they would alone."""

import asyncio

import numpy as np
import onnx.numpy_helper
import onnx.parser
import pytest

from tests.python.decoders import HEADER, troupe

WIDTH, HIDDEN = 128, 2816


def layer(shape):
    """Sibling products, biases, residuals and a gate; and a Gather that `pick` can fail."""
    model = onnx.parser.parse_model(f"""{HEADER} g (float[{shape}, {WIDTH}] x, int64[p] pick,
            float[batch, past, {WIDTH}] past_k, float[batch, past, {WIDTH}] past_v)
            => (float[?, ?, ?] y, float[?, ?, ?] logits, float[?, ?, ?] present_k,
                float[?, ?, ?] present_v) {{
        q = MatMul(x, wq)    k = MatMul(x, wk)    product = MatMul(x, wv)    v = Add(product, bias)
        present_k = Concat<axis = 1>(past_k, k)    present_v = Concat<axis = 1>(past_v, v)
        flipped = Transpose<perm = [0, 2, 1]>(present_k)    scores = MatMul(q, flipped)
        weights = Softmax(scores)    seen = MatMul(weights, present_v)
        gate = MatMul(seen, wg)    up = MatMul(seen, wu)    open = Sigmoid(gate)
        hidden = Mul(open, up)    down = MatMul(hidden, wd)    sum = Add(down, x)
        y = Gather<axis = 2>(sum, pick)    logits = MatMul(sum, wq) }}""")
    random = np.random.default_rng(0)
    square, wide = (WIDTH, WIDTH), (WIDTH, HIDDEN)
    shapes = {"wq": square, "wk": square, "wv": square, "wg": wide, "wu": wide, "wd": wide[::-1]}
    for name, dims in {**shapes, "bias": (WIDTH,)}.items():
        weight = random.standard_normal(dims, "f4") / np.float32(np.sqrt(dims[0]))
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    return model.SerializeToString()


# The runs' rows are joined along the steps, along the batch, or not at all.
FORMS = {
    "steps": ("batch, steps", [1], [1, 1, 1, 2, 8, 30]),
    "batch": ("batch, 1", [1, 3], [1]),
    "fixed": ("1, 1", [1], [1]),
    "both": ("batch, steps", [1, 2], [1, 3]),
}


@pytest.mark.parametrize(
    ("form", "workers", "limit"), [*((form, 2, 0) for form in FORMS), ("steps", 1, 12 << 20)]
)
def test_conversations_are_kept_apart(form, workers, limit):
    shape, batches, steps = FORMS[form]
    runtime = troupe.Runtime(workers=workers)
    runtime.set_memory_limit(limit)
    model = troupe.Model(layer(shape), runtime=runtime)

    async def converse(seed):
        random = np.random.default_rng(seed)
        state, batch, history = model.new_state(), random.choice(batches), []
        for _ in range(6):
            x = random.standard_normal((batch, random.choice(steps), WIDTH), "f4") / 2
            fate, before = random.choice(["ends"] * 5 + ["fails", "is late"]), state.length
            inputs = {"x": x, "pick": np.arange(WIDTH) + 999 * (fate == "fails")}
            timeout = random.uniform(0, 1e-3) if fate == "is late" else None
            try:
                history.append((inputs, await model.run_async(inputs, state, timeout=timeout)))
                assert fate != "fails"
            except troupe.Error:
                assert (fate != "ends", state.length) == (True, before)
        return history

    async def everyone():
        # More than the locksteps take in two rounds.
        return await asyncio.gather(*map(converse, range(70 if form == "steps" else 12)))

    for history in asyncio.run(everyone()):
        alone = model.new_state()
        for inputs, outputs in history:
            for name, expected in model.run(inputs, alone).items():
                np.testing.assert_allclose(outputs[name], expected, atol=2e-5)
