"""Attention against float64, by the promises of docs/accuracy.md for its two products."""

import platform
from dataclasses import dataclass

import numpy as np
import pytest

from tests.models.troupe import Runtime
from tests.ops.nodes import Node
from tests.plugins.devices import launches


@dataclass
class Case:
    queries: int
    keys: int
    heads: int = 2
    group: int = 1
    depth: int = 32
    width: int = 32
    mask: str = ""
    causal: bool = False
    window: int = -1
    softcap: float = 0
    dtype: type = np.float32

    def __str__(self):
        return "-".join(getattr(x, "__name__", str(x)) for x in vars(self).values())

    def arrays(self):
        """Queries, keys and values; and a bias, in which some rows hide every key."""
        random = np.random.default_rng(self.keys)
        q = 2 * random.standard_normal((1, self.heads * self.group, self.queries, self.depth))
        k = random.standard_normal((1, self.heads, self.keys, self.depth))
        v = random.standard_normal((1, self.heads, self.keys, self.width))
        v *= np.exp(2 * random.standard_normal(self.width))
        bias = np.zeros((1 if self.mask == "padding" else self.queries, self.keys))
        hidden = np.finfo(np.float32).min if self.mask in ("low", "padding") else -np.inf
        if self.mask:
            bias[:, self.keys // 2 :] = bias[:, 1] = hidden
        if self.mask in ("bool", "bias"):
            bias[2::7] = bias[random.random(bias.shape) < 0.2] = hidden
        if self.mask == "bias":
            bias += random.standard_normal(bias.shape)
        return *(x.astype(self.dtype) for x in (q, k, v)), np.float32(bias)

    def node(self, q, k, v, bias):
        """The queries are the last of the keys."""
        mask = None if not self.mask else bias == 0 if self.mask == "bool" else bias
        lengths = np.array([self.keys]) if self.causal else None
        attributes = {"is_causal": int(self.causal), "softcap": float(self.softcap)}
        attributes |= {"left_window_size": self.window} if self.window >= 0 else {}
        return Node("Attention", [q, k, v, mask, None, None, lengths], attributes, opset=25)

    def exact(self, q, k, v, bias, promise):
        """The result, and how far the promise for a product of some depth lets it be off."""
        q, k, v = np.float64(q), *(np.float64(x).repeat(self.group, 1) for x in (k, v))
        scores = q @ k.swapaxes(2, 3) / self.depth**0.5
        if self.softcap:
            scores = self.softcap * np.tanh(scores / self.softcap)
        ages = np.arange(self.keys - self.queries, self.keys)[:, None] - np.arange(self.keys)
        seen = (ages >= 0) & ((ages <= self.window) | (self.window < 0)) | (not self.causal)
        scores = np.where(seen, scores + bias, -np.inf)
        weights = np.exp(scores - np.maximum(scores.max(3, keepdims=True), -1e300))
        weights /= np.maximum(weights.sum(3, keepdims=True), 1)

        def length(x, axis):
            return np.linalg.norm(x, axis=axis, keepdims=True)

        slack = promise(self.depth) * length(q, 3) * length(k, 3).max() / self.depth**0.5
        limit = promise(self.keys) * length(weights, 3) * length(v, 2)
        return weights @ v, limit + 2 * slack * (weights @ np.abs(v))


def run(runtime, node, precision=None):
    model = node.model(9).SerializeToString()
    with runtime.load(model, precision=precision) as loaded:
        return loaded.run(node.feeds(9))[0]


CASES = [
    Case(1, 1000, heads=3, group=3, depth=64, width=64, causal=True),
    Case(1, 333, heads=1, group=7, depth=80, width=112, causal=True, window=100),
    Case(2, 150, group=2, depth=21, width=5, mask="bool"),
    Case(5, 300, mask="bias", softcap=3),
    Case(1, 300, mask="padding"),
    Case(1, 300, causal=True, dtype=np.float16, depth=48),
    Case(1, 7000, heads=32, depth=4, width=3),
    Case(13, 700, group=3, causal=True),
    Case(211, 211, group=3, depth=64, width=48, causal=True),
    Case(150, 301, causal=True, window=37, depth=33, width=7),
    Case(150, 301, causal=True, softcap=3),
    Case(70, 400, mask="bool", causal=True),
    Case(70, 400, mask="bias"),
    Case(70, 400, mask="low"),
    Case(70, 400, mask="padding"),
    Case(70, 130, causal=True, dtype=np.float16),
    Case(90, 40, causal=True),
    Case(65, 100, heads=1, depth=600, width=300),
    Case(65, 6500, heads=1, causal=True),
]
PROMISES = {None: lambda depth: 2e-5, "fast": lambda depth: 5e-5 * depth**0.5}


@pytest.fixture(scope="module")
def runtimes():
    with Runtime(workers=1) as one, Runtime(workers=3) as three:
        yield one, three


@pytest.mark.parametrize("case", CASES, ids=str)
def test_keeps_the_promise_with_the_same_bits_on_any_workers(runtimes, case):
    arrays = case.arrays()
    node = case.node(*arrays)
    assert "attention" in [each["method"] for each in launches(node.model(9).SerializeToString())]
    for precision, promise in PROMISES.items():
        got, again = (run(runtime, node, precision) for runtime in runtimes)
        np.testing.assert_array_equal(got, again)
        expected, limit = case.exact(*arrays, promise)
        limit += np.abs(expected) * np.finfo(case.dtype).eps + np.finfo(case.dtype).tiny
        assert (np.abs(got - expected) <= limit).all()
        assert np.linalg.norm(got - expected) <= 1e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize("precision", PROMISES)
@pytest.mark.parametrize("queries", [1, 70])
@pytest.mark.parametrize(
    "more", [{}, {"softcap": 3}, {"width": 21}, {"dtype": np.float16}], ids=str
)
def test_nothing_behind_a_mask_counts(runtimes, queries, precision, more):
    case = Case(queries, 200, mask="bool", causal=True, **more)
    q, k, v, bias = case.arrays()
    expected, limit = case.exact(q, k, v, bias, PROMISES[precision])
    limit += np.abs(expected) * np.finfo(case.dtype).eps + np.finfo(case.dtype).tiny
    k[:, :, (bias != 0).all(0)] = np.nan
    v[:, :, (bias != 0).all(0)] = [[[np.nan]], [[np.inf]]]
    # A cache's spare room may hold anything.
    k, v = (np.concatenate([x, np.full_like(x, np.nan)], 2) for x in (k, v))
    got = run(runtimes[0], case.node(q, k, v, np.tile(bias, 2)), precision)
    assert (np.abs(got - expected) <= limit).all()


@pytest.mark.parametrize("precision", PROMISES)
@pytest.mark.parametrize("queries", [5, 70])
def test_a_later_value_reaches_no_earlier_query(runtimes, queries, precision):
    case = Case(queries, 200, causal=True)
    q, k, v, bias = case.arrays()
    expected, limit = case.exact(q, k, v, bias, PROMISES[precision])
    v[:, :, -2] = np.nan
    got = run(runtimes[0], case.node(q, k, v, bias), precision)
    assert np.isnan(got[:, :, -2:]).all()
    assert (np.abs(got - expected) <= limit)[:, :, :-2].all()


@pytest.mark.parametrize("precision", PROMISES)
def test_what_is_not_finite_reaches_only_its_own_results(runtimes, precision):
    case = Case(70, 200)
    q, k, v, bias = case.arrays()
    expected, limit = case.exact(q, k, v, bias, PROMISES[precision])
    q[0, 0, 3, 0], v[0, 1, 150, 5] = np.nan, np.inf
    got = run(runtimes[0], case.node(q, k, v, bias), precision)
    assert np.isnan(got[0, 0, 3]).all()
    assert np.isposinf(got[0, 1, :, 5]).all()
    got[0, 0, 3], got[0, 1, :, 5] = expected[0, 0, 3], expected[0, 1, :, 5]
    assert (np.abs(got - expected) <= limit).all()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="elsewhere, fast stays in float32")
def test_fast_rounds_many_rows_but_not_few(runtimes):
    for queries in (1, 70):
        case = Case(queries, 200)
        full, fast = (run(runtimes[0], case.node(*case.arrays()), each) for each in PROMISES)
        assert np.array_equal(full, fast) == (queries == 1)


@pytest.mark.parametrize("outlier", [30, 1e4, 1e6, 1e30])
def test_a_large_future_value_leaves_fast_accurate(runtimes, outlier):
    case = Case(64, 64, causal=True)
    q, k, v, bias = case.arrays()
    expected = run(runtimes[0], case.node(q, k, v, bias))[:, :, :-1]
    v[:, :, -1] = outlier
    got = run(runtimes[0], case.node(q, k, v, bias), "fast")[:, :, :-1]
    assert np.linalg.norm(got - expected) < 1e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    "case",
    [
        Case(1, 1001, heads=3, group=3, depth=64, width=64, causal=True),
        Case(2, 70, heads=5, group=3, width=112, causal=True, window=50),
        Case(3, 300, heads=4, mask="bias", softcap=3),
        Case(1, 300, heads=64, depth=16, width=16, mask="padding"),
        Case(1, 13, heads=2, group=4, causal=True, dtype=np.float16),
    ],
    ids=str,
)
def test_heads_side_by_side_give_the_bits_of_separate_ones(runtimes, case):
    q, k, v, bias = case.arrays()
    if case.mask == "padding":
        v[0, 1, 1] = np.nan
    node = case.node(q, k, v, bias)
    expected = run(runtimes[0], node).swapaxes(1, 2).reshape(1, case.queries, -1)
    assert np.isfinite(expected).all()
    node.inputs[:3] = (x.swapaxes(1, 2).reshape(1, x.shape[2], -1).copy() for x in (q, k, v))
    node.attributes |= {"q_num_heads": q.shape[1], "kv_num_heads": case.heads}
    for runtime in runtimes:
        np.testing.assert_array_equal(run(runtime, node), expected)
