"""The accuracy promise of docs/accuracy.md, element by element against float64, for each method.

The data are hostile but ordinary. A tolerance relative to the largest output would pass them all.
"""

from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pytest
from onnx import helper, numpy_helper

from tests.models.troupe import Runtime
from tests.ops.nodes import Dice, Node
from tests.plugins.devices import DeviceRuntime, launches

PROMISE = 2e-5


@dataclass
class Product:
    """A conv, or with no window a matmul of [rows, channels] by [channels, filters]."""

    method: str
    channels: int
    filters: int
    size: tuple[int, ...]
    window: tuple[int, ...] = ()
    groups: int = 1
    dilation: int = 1
    stride: int = 1
    constant: bool = True

    def __str__(self):
        sizes = "x".join(map(str, (self.channels, self.filters, *self.size, *self.window)))
        return f"{self.method}-{sizes}-{self.groups}-{self.dilation}-{int(self.constant)}"

    def node(self, x, w):
        """Here x is always [channels, size...], and w [filters, channels / groups, window...]."""
        if not self.window:
            return Node("MatMul", [x.T.copy(), w.T.copy()], {})
        rank = len(self.window)
        attributes = {
            "pads": [self.dilation * (taps // 2) for taps in self.window] * 2,
            "dilations": [self.dilation] * rank,
            "strides": [self.stride] * rank,
            "group": self.groups,
        }
        return Node("Conv", [x[None], w], attributes)

    def exact(self, x, w):
        """In float64, as [filters, size...]."""
        x, w = x.astype(np.float64), w.astype(np.float64)
        x = np.pad(
            x,
            [(0, 0), *[(self.dilation * (taps // 2),) * 2 for taps in self.window]]
            if self.window
            else 0,
        )
        x = x.reshape(self.groups, -1, *x.shape[1:])
        w = w.reshape(self.groups, -1, *w.shape[1:])
        total = 0
        for tap in np.ndindex(*self.window):
            picks = [
                slice(t * self.dilation, n - (taps - 1 - t) * self.dilation, self.stride)
                for t, n, taps in zip(tap, x.shape[2:], self.window, strict=False)
            ]
            part = x[:, :, *picks]
            total = total + w[..., *tap] @ part.reshape(*part.shape[:2], -1)
        return total.reshape(self.filters, *part.shape[2:])

    def model(self, x, w):
        model = self.node(x, w).model(1 if self.constant else 2)
        if self.dilation > 1:
            # Winograd's method takes a dilation only if the result's channels are adjacent.
            model.graph.node.append(helper.make_node("Transpose", ["out0"], ["y"], perm=[0, 2, 1]))
            model.graph.output[0].name = "y"
        return model.SerializeToString()

    def run(self, runtime, x, w, **options):
        with runtime.load(self.model(x, w), **options) as model:
            (y,) = model.run(self.node(x, w).feeds(1 if self.constant else 2))
        y = y[0] if self.window else y.T
        return y.T if self.dilation > 1 else y

    def draw(self, random):
        x = random.standard_normal((self.channels, *self.size))
        return x, random.standard_normal((self.filters, self.channels // self.groups, *self.window))


WINOGRAD = [
    Product("winograd", 32, 48, (18, 21), (3, 3)),
    Product("winograd", 70, 32, (7, 7), (3, 3)),
    Product("winograd", 1024, 16, (12, 12), (3, 3)),
    Product("winograd-1d", 64, 64, (300,), (3,)),
    Product("winograd-1d", 70, 100, (300,), (3,), dilation=3),
    Product("winograd-1d", 256, 256, (400,), (2,), groups=2),
    Product("winograd-1d", 48, 64, (10, 40), (3, 4)),
    Product("winograd-1d", 1024, 48, (200,), (3,)),
]
PRODUCTS = [
    *WINOGRAD,
    Product("winograd-1d", 100, 128, (400,), (5,)),
    Product("winograd", 32, 32, (16, 16), (3, 3), constant=False),
    Product("direct", 40, 50, (15, 15), (3, 3), stride=2),
    Product("direct", 300, 64, (9, 9), (1, 1)),
    Product("direct", 1, 20, (5000,), (511,), stride=160),
    Product("depthwise", 40, 40, (12, 12), (3, 3), groups=40),
    Product("fanned", 20, 40, (12, 12), (3, 3), groups=20),
    Product("grouped", 32, 32, (12, 12), (3, 3), groups=8),
    Product("broadcast", 3, 8, (20, 30), (3, 3), stride=2),
    Product("depthwise", 1, 1, (8300,), (8192,)),
    Product("depthwise", 20, 20, (12, 64), (63, 63), groups=20),
    Product("fanned", 4, 8, (4200,), (4096,), groups=4),
    Product("grouped", 32, 32, (16, 16), (15, 15), groups=8),
    Product("packed", 256, 256, (32,)),
    Product("packed", 5000, 70, (13,)),
    Product("packed", 3000, 1, (9,)),
    Product("packed", 300_000, 17, (2,)),
    Product("strided", 700, 80, (40,), constant=False),
    Product("strided", 9000, 300, (1,), constant=False),
]


PAIRED = [
    Product("paired", 256, 256, (32,)),
    Product("paired", 131, 135, (101,)),
    Product("paired", 3072, 128, (7,)),
    Product("paired", 6143, 130, (2,)),
    Product("paired", 42, 288, (15, 15), (3, 3), groups=2, stride=2),
]


def place(random, x):
    return tuple(int(random.integers(size)) for size in x.shape)


def plain(random, x, w):
    return x, w


def no_data_pixel(random, x, w):
    x[:, *place(random, x)[1:]] = random.choice([-9999, 1e20])
    return x, w


def outliers_of_every_size(random, x, w):
    for size in 10 ** np.arange(1, 6, 0.5):
        x[place(random, x)] = size
    return x, w


def outlier_with_zero_weights(random, x, w):
    x[0], w[::2, 0] = 1e7, 0
    x[place(random, x)] = 1e5
    return x, w


def outlier_under_a_zero_tap(random, x, w):
    w.reshape(len(w), w.shape[1], -1)[::3, :, 0] = 0
    x[:, *place(random, x)[1:]] = 1e6
    return x, w


def padded_with_a_large_value(random, x, w):
    x[..., x.shape[-1] * 2 // 3 :] = -1e9
    return x, w


def silence_after_a_click(random, x, w):
    x *= 0
    x[:, *place(random, x)[1:]] = 1
    return x, w


def fading(random, x, w):
    return x * 0.3 ** (np.arange(x.shape[-1]) % 50), w


def mask(random, x, w):
    return np.broadcast_to(random.random(x.shape[1:]) < 0.15, x.shape), np.abs(w)


def large_offset(random, x, w):
    return x + 1e4, w


def flat(random, x, w):
    return np.full_like(x, random.uniform(0.1, 1)), np.full_like(w, random.uniform(0.01, 0.1))


def one_loud_channel(random, x, w):
    x[0], w[:, 0] = 1e3 * np.exp(2 * x[0]), 1e3 * w[:, 0]
    return x, w


def identical_channels(random, x, w):
    """The worst that a search has found for Winograd's method."""
    pixels = np.sign(x[0]) * np.exp(random.uniform(0.3, 1.6) * random.standard_normal(x.shape[1:]))
    taps = w[:, :1] * np.exp(3 * random.standard_normal(w[:, :1].shape))
    return np.broadcast_to(pixels, x.shape), np.broadcast_to(taps / 1e5, w.shape)


def pruned(random, x, w):
    return np.exp(3 * x), w * (random.random(w.shape) < 0.3)


def few_zeros_over_outliers(random, x, w):
    """So few that Winograd's method is kept. Each filter has them in one channel."""
    w.reshape(len(w), w.shape[1], -1)[:, 0, 1:] = 0
    x[0] *= np.where(random.random(x.shape[1:]) < 0.05, 10 ** random.uniform(0, 6, x.shape[1:]), 1)
    return x, w


def inputs_along_a_filter(random, x, w):
    """Every pair is then as large as can be, and of one sign."""
    w = np.ones_like(w) * random.uniform(0.01, 0.02, (len(w), *[1] * (w.ndim - 1)))
    w[:, 2::3] /= 10
    x = np.ones_like(x) * random.uniform(1, 2, x.shape[1:])
    x[2::3] /= 10
    return x, w


def lengths_far_from_one(random, x, w):
    x *= 10.0 ** random.choice([-25, -12.5, 0, 13.5, 25], x.shape[1:])
    return x, (w.T * 10.0 ** random.choice([-8, 0, 3], len(w))).T


def a_filter_of_zeros(random, x, w):
    w[len(w) // 2] = 0
    return x, w


DATA = [
    plain,
    no_data_pixel,
    outliers_of_every_size,
    outlier_with_zero_weights,
    outlier_under_a_zero_tap,
    padded_with_a_large_value,
    silence_after_a_click,
    fading,
    mask,
    large_offset,
    flat,
    one_loud_channel,
    identical_channels,
    pruned,
    few_zeros_over_outliers,
    inputs_along_a_filter,
    lengths_far_from_one,
    a_filter_of_zeros,
]


def assert_promise(product, runtime, data, seed=0):
    random = np.random.default_rng(seed)
    x, w = (np.float32(each) for each in data(random, *product.draw(random)))
    input_lengths = np.sqrt(product.exact(np.float64(x) ** 2, w != 0))
    weight_lengths = np.linalg.norm(np.float64(w).reshape(len(w), -1), axis=1)
    bound = PROMISE * (input_lengths.T * weight_lengths).T
    error = np.abs(product.run(runtime, x, w) - product.exact(x, w))
    worst = np.unravel_index(np.argmax(error - bound), error.shape)
    assert error[worst] <= bound[worst], f"{data.__name__} at {worst}"


def assert_counts_are_exact(product, runtime):
    random = np.random.default_rng(1)
    x, w = product.draw(random)
    for x_range, w_range in ((0, 2), (1, 2)), ((1, 2), (1, 2)), ((-5, 6), (-3, 4)):
        x, w = random.integers(*x_range, x.shape), random.integers(*w_range, w.shape)
        got = product.run(runtime, np.float32(x), np.float32(w))
        np.testing.assert_array_equal(got, product.exact(x, w))


@contextmanager
def limited_to(isa):
    """A processor that lacks an instruction set gives the next below."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TROUPE_CPU_ISA", isa)
        with DeviceRuntime("cpu") as runtime:
            yield runtime


@pytest.fixture(scope="module", params=["avx512", "avx2", "baseline"])
def cpu(request):
    with limited_to(request.param) as runtime:
        yield runtime


@pytest.fixture
def pairing(troupe):
    with limited_to("avx512-paired") as runtime:
        if "paired" not in troupe("devices").stdout:
            pytest.skip("the processor lacks AVX-512 or VNNI")
        yield runtime


def assert_all_promises(product, runtime):
    x, w = map(np.float32, product.draw(np.random.default_rng(0)))
    assert product.method in [launch["method"] for launch in launches(product.model(x, w))]
    for data in DATA:
        assert_promise(product, runtime, data)
    assert_counts_are_exact(product, runtime)


@pytest.mark.parametrize("product", PRODUCTS, ids=str)
def test_each_element_keeps_the_promise(cpu, product):
    assert_all_promises(product, cpu)


@pytest.mark.parametrize("product", PAIRED, ids=str)
def test_pairs_keep_the_promise(pairing, product):
    assert_all_promises(product, pairing)


def test_even_weights_and_rows_are_paired_and_others_are_not(pairing):
    """What goes plainly has the bits of a plain product of one block."""
    product = Product("paired", 192, 256, (3,))
    x, w = map(np.float32, product.draw(np.random.default_rng(0)))
    w[32, 5], w[64, 5] = 0, 2
    w[96:128, 9] /= 1000
    w[128, 1:] /= 1000
    w[160, :9] /= 1e6
    x[7, 1], x[:, 2] = 1000, x[:, 2] * 1e9
    y = product.run(pairing, x, w)
    with limited_to("avx512-vnni") as plain:
        is_plain = y == product.run(plain, x, w)
    assert list(is_plain[:, 0].reshape(8, -1).all(1)) == [False, *[True] * 5, False, False]
    assert is_plain[32:192].all()


def outlier_over_tiny_weights(random, x, w):
    x[0], w[::2, 0] = 1e7, 1e-9
    return x, w


def outliers_over_tiny_weights(random, x, w):
    x[:32], w[::2, :32] = 1e7, w[::2, :32] * 1e-9
    return x, w


def peaked_probabilities(random, x, w):
    x = np.exp(20 * x)
    return x / x.sum(0), random.dirichlet(np.full(len(w), 0.5), len(x)).T + 1e-30


def tiny_weights_under_large_inputs(random, x, w):
    return x * 1e13, np.sign(w) * random.uniform(1e-37, 2e-37, w.shape)


def extremes_that_meet_zeros(random, x, w):
    x, w = np.ones_like(x), np.ones_like(w)
    x[0], w[:, 0], x[1], w[:, 1] = 1e9, 0, 0, np.finfo(np.float32).min
    return x, w


@pytest.mark.parametrize(
    "data",
    [
        outlier_over_tiny_weights,
        outliers_over_tiny_weights,
        peaked_probabilities,
        tiny_weights_under_large_inputs,
        extremes_that_meet_zeros,
    ],
)
def test_pairs_err_little_beside_their_terms(pairing, data):
    product, random = PAIRED[0], np.random.default_rng(0)
    x, w = map(np.float32, data(random, *product.draw(random)))
    error = np.abs(product.run(pairing, x, w) - product.exact(x, w))
    assert (error <= PROMISE * product.exact(np.abs(x), np.abs(w))).all()


def test_pairs_leave_what_is_not_finite_as_it_is(pairing):
    product = PAIRED[1]
    x, w = map(np.float32, product.draw(np.random.default_rng(0)))
    x[3, 0], x[4, 7], x[130, 100], x[:, 9] = np.inf, -np.inf, np.nan, 0
    w[40, 0], w[134, 1], w[70] = np.inf, np.nan, 0
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(product.run(pairing, x, w), product.exact(x, w), atol=1e-4)


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("product", PAIRED[:2], ids=str)
def test_pairs_widen_narrow_weights(pairing, product, precision):
    x, w = product.draw(np.random.default_rng(0))
    x, w = np.float32(x), np.float32(np.float16(w / 100))
    w = (w.view(np.uint32) & 0xFFFF0000).view(np.float32)
    y = product.run(pairing, x, w, precision=precision)
    np.testing.assert_array_equal(y, product.run(pairing, x, w))


OVERLAPPING = [
    Product("int16", 72, 72, (20, 23), (3, 3), groups=3),
    Product("int16", 16, 40, (5, 6, 7), (3, 3, 3)),
    Product("int16", 18, 33, (30, 11), (5, 5), stride=2),
    Product("int16", 32, 24, (2000,), (7,), dilation=9),
]


@pytest.mark.parametrize("product", OVERLAPPING, ids=str)
def test_rounded_pixels_of_any_size_share_a_window(cpu, product):
    random = np.random.default_rng(0)
    x, w = product.draw(random)
    x, w = np.float32(x * 10.0 ** random.integers(-4, 5, product.size)), np.float32(w)
    lengths = np.sqrt(product.exact(np.float64(x) ** 2, w != 0)).T * np.linalg.norm(
        w.reshape(len(w), -1), axis=1
    )
    error = np.abs(product.run(cpu, x, w, precision="fast") - product.exact(x, w))
    assert (error <= 1e-4 * lengths.T).all()


@pytest.mark.parametrize("zeros", [0, 0.005])
@pytest.mark.parametrize("product", WINOGRAD, ids=str)
def test_winograd_takes_ordinary_tiles(cpu, product, zeros):
    """Only rounding shows that: a pixel moves the last bits of outputs that it is no part of."""
    x, w = map(np.float32, product.draw(np.random.default_rng(0)))
    w *= np.random.default_rng(1).random(w.shape) >= zeros
    nudge = np.zeros_like(x)
    nudge[:, *(size // 2 for size in product.size)] = 0.5
    moved = product.run(cpu, x + nudge, w) != product.run(cpu, x, w)
    assert moved[product.exact(nudge, w) == 0].any()


@pytest.mark.parametrize("product", WINOGRAD, ids=str)
def test_sparse_weights_go_directly(product):
    x, w = map(
        np.float32, pruned(np.random.default_rng(0), *product.draw(np.random.default_rng(1)))
    )
    assert "direct" in [launch["method"] for launch in launches(product.model(x, w))]


def graph(nodes, inputs, constants, outputs):
    ports = [helper.make_tensor_value_info(name, 1, x.shape) for name, x in inputs.items()]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs]
    weights = [numpy_helper.from_array(w, name) for name, w in constants.items()]
    made = helper.make_graph(nodes, "merged", ports, results, weights)
    return helper.make_model(made, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()


def merged_models(random, data):
    def hostile(product):
        return map(np.float32, data(random, *product.draw(random)))

    x, w = hostile(Product("", 512, 64, (3,)))
    nodes = [helper.make_node("MatMul", ["x", name], [f"y{name}"]) for name in "ab"]
    yield "siblings", nodes, {"x": x.T.copy()}, {"a": w.T.copy(), "b": -w.T}, ["ya", "yb"]

    x, w = hostile(Product("", 32, 96, (96, 96), (1, 3)))
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["wide"], pads=[0, 1, 0, 1]),
        helper.make_node("Conv", ["wide", "d"], ["y"], group=96),
    ]
    yield "chain", nodes, {"x": x[None]}, {"w": w, "d": np.ones((96, 1, 3, 3), np.float32)}, ["y"]


@pytest.mark.parametrize("data", DATA)
def test_merged_launches_have_the_bits_of_separate_ones(runtime, data):
    for method, nodes, inputs, constants, outputs in merged_models(np.random.default_rng(2), data):
        model = graph(nodes, inputs, constants, outputs)
        assert [launch["method"] for launch in launches(model)] == [method]
        with runtime.load(model) as loaded:
            merged = dict(zip(outputs, loaded.run(inputs), strict=True))
        values = dict(inputs)
        for node in nodes:
            fed = {node.input[0]: values[node.input[0]]}
            with runtime.load(graph([node], fed, constants, node.output)) as loaded:
                (values[node.output[0]],) = loaded.run(fed)
        for name in outputs:
            np.testing.assert_array_equal(merged[name], values[name])


@pytest.mark.parametrize("seed", range(40))
def test_convs_and_pools_have_the_same_bits_on_any_workers(seed):
    """The number of workers decides which of them are chained."""
    d = Dice(seed)
    x = d.floats(d.int(1, 2), d.one_of(1, 3, 8, 32), *[d.one_of(56, d.int(20, 130))] * 2)
    nodes, constants, name, channels = [], {}, "x", x.shape[1]
    for op in ["Conv", *(d.one_of("Conv", "AveragePool", "MaxPool") for _ in range(d.int(1, 3)))]:
        taps, inputs = d.one_of(1, 3, 3, 5), [name]
        how = {"kernel_shape": [taps] * 2, "pads": [d.int(0, taps // 2)] * 4}
        if op == "Conv":
            how["group"] = groups = d.one_of(1, channels)
            filters = channels if groups > 1 else d.one_of(1, 16, 24, 96)
            constants[name + "w"] = d.floats(filters, channels // groups, taps, taps)
            inputs, channels = [name, name + "w"], filters
        nodes.append(helper.make_node(op, inputs, [name := name + "y"], **how))
    model, results = graph(nodes, {"x": x}, constants, [name]), []
    for workers in (1, 2, 5):
        with Runtime(workers=workers) as runtime, runtime.load(model) as loaded:
            results.append(loaded.run({"x": x})[0])
        np.testing.assert_array_equal(results[-1], results[0])


@pytest.mark.parametrize(("queries", "keys"), [(1, 50), (40, 50), (1, 6000), (40, 6000)])
def test_attention_leaves_out_masked_outliers(runtime, queries, keys):
    random = np.random.default_rng(3)
    q, k, v = (np.float32(random.standard_normal((1, 2, n, 16))) for n in (queries, keys, keys))
    visible = random.random(keys) < 0.7
    k[:, :, ~visible], v[:, :, ~visible], v[..., 0] = 1e4, 1e20, 0.7
    node = Node("Attention", [q, k, v, visible[None]], {}, opset=23)
    model = node.model(4).SerializeToString()
    assert "attention" in [launch["method"] for launch in launches(model)]
    with runtime.load(model) as loaded:
        (y,) = loaded.run(node.feeds(4))
    k, v = np.float64(k[:, :, visible]), np.float64(v[:, :, visible])
    weights = np.exp(q @ k.swapaxes(2, 3) / 4)
    weights /= weights.sum(3, keepdims=True)
    lengths = np.linalg.norm(weights, axis=3, keepdims=True) * np.linalg.norm(
        v, axis=2, keepdims=True
    )
    assert (np.abs(y - weights @ v) <= PROMISE * lengths).all()
