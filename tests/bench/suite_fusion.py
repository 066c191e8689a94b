"""Graphs of elementwise operators and reductions, at sizes in and out of the caches."""

import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from math import prod

import numpy as np
import onnx

from tests.bench.engines import Inputs
from tests.bench.harness import WORKERS, Bench, Row

Shape = tuple[int, ...]
COPY_BYTES = 128 << 20


def tensor(*dims: int, dtype: str = "float") -> str:
    return f"{dtype}[{', '.join(map(str, dims))}]"


def adam(n: int) -> str:
    t = tensor(n)
    return f"""({t} p, {t} g, {t} m, {t} v) => ({t} p1, {t} m1, {t} v1)
    <float b1 = {{0.9}}, float c1 = {{0.1}}, float b2 = {{0.999}}, float c2 = {{0.001}},
     float m_bias = {{0.65}}, float v_bias = {{0.01}}, float eps = {{1e-8}},
     float rate = {{0.1}}> {{
        m_kept = Mul(m, b1)    m_new = Mul(g, c1)    m1 = Add(m_kept, m_new)
        v_kept = Mul(v, b2)    gg = Mul(g, g)        v_new = Mul(gg, c2)
        v1 = Add(v_kept, v_new)
        m_hat = Div(m1, m_bias)    v_hat = Div(v1, v_bias)
        root = Sqrt(v_hat)     scale = Add(root, eps)    direction = Div(m_hat, scale)
        change = Mul(direction, rate)    p1 = Sub(p, change) }}"""


def gelu(rows: int, width: int) -> str:
    t = tensor(rows, width)
    return f"""({t} x) => ({t} y)
    <float cubic = {{0.044715}}, float scale = {{0.7978846}}, float one = {{1}},
     float half = {{0.5}}, float three = {{3}}> {{
        cube = Pow(x, three)    term = Mul(cube, cubic)    sum = Add(x, term)
        inner = Mul(sum, scale)    curve = Tanh(inner)    gate = Add(curve, one)
        halved = Mul(x, half)    y = Mul(halved, gate) }}"""


def rms_norm(rows: int, width: int) -> str:
    t = tensor(rows, width)
    return f"""({t} x, {t} residual, {tensor(width)} weight) => ({t} sum, {t} y)
    <float two = {{2}}, float eps = {{1e-6}}> {{
        sum = Add(x, residual)    square = Pow(sum, two)
        mean = ReduceMean<axes = [-1]>(square)    safe = Add(mean, eps)    root = Sqrt(safe)
        unit = Div(sum, root)    y = Mul(unit, weight) }}"""


def masked_softmax(heads: int, tokens: int) -> str:
    t = tensor(heads, tokens, tokens)
    return f"""({t} scores, {tensor(tokens, tokens, dtype="bool")} mask) => ({t} y)
    <float scale = {{0.125}}, float lowest = {{-10000}}> {{
        scaled = Mul(scores, scale)    masked = Where(mask, scaled, lowest)
        y = Softmax<axis = -1>(masked) }}"""


def rotary(heads: int, tokens: int, width: int) -> str:
    t, table = tensor(heads, tokens, width), tensor(tokens, width)
    return f"""({t} x, {table} cos, {table} sin) => ({t} y)
    <int64[1] start = {{0}}, int64[1] middle = {{{width // 2}}}, int64[1] end = {{{width}}},
     int64[1] last = {{2}}> {{
        low = Slice(x, start, middle, last)    high = Slice(x, middle, end, last)
        minus = Neg(high)    turned = Concat<axis = -1>(minus, low)
        along = Mul(x, cos)    across = Mul(turned, sin)    y = Add(along, across) }}"""


def image(count: int, side: int) -> str:
    pixels = tensor(count, side, side, 3, dtype="uint8")
    return f"""({pixels} x) => ({tensor(count, 3, side, side)} y)
    <float full = {{255}}, float[3] mean = {{0.485, 0.456, 0.406}},
     float[3] deviation = {{0.229, 0.224, 0.225}}> {{
        real = Cast<to = 1>(x)    unit = Div(real, full)    centred = Sub(unit, mean)
        scaled = Div(centred, deviation)    y = Transpose<perm = [0, 3, 1, 2]>(scaled) }}"""


def column_sum(rows: int, width: int) -> str:
    t = tensor(rows, width)
    return f"""({t} x, {t} g) => ({tensor(width)} y) <int64[1] down = {{0}}> {{
        product = Mul(x, g)    y = ReduceSum<keepdims = 0>(product, down) }}"""


def transposed_add(rows: int, width: int) -> str:
    t = tensor(rows, width)
    return f"""({t} a, {tensor(width, rows)} b) => ({t} y) {{
        turned = Transpose(b)    y = Add(a, turned) }}"""


@dataclass(frozen=True)
class Graph:
    name: str
    text: Callable[..., str]
    cached: Shape
    uncached: Shape


GRAPHS = [
    Graph("Adam update", adam, (9600,), (6_600_000,)),
    Graph("written-out GELU", gelu, (16, 1536), (8192, 2048)),
    Graph("RMSNorm with a residual", rms_norm, (32, 768), (12288, 1024)),
    Graph("masked softmax", masked_softmax, (8, 64), (64, 512)),
    Graph("rotary embedding", rotary, (8, 64, 64), (64, 2048, 128)),
    Graph("image from uint8", image, (1, 128), (128, 224)),
    Graph("column reduction", column_sum, (128, 256), (4096, 4096)),
    Graph("transposed add", transposed_add, (128, 192), (3072, 4096)),
]


def shape_of(port: onnx.ValueInfoProto) -> Shape:
    return tuple(dim.dim_value for dim in port.type.tensor_type.shape.dim)


def dtype_of(port: onnx.ValueInfoProto) -> np.dtype[np.generic]:
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type))


def seeded_inputs(model: onnx.ModelProto) -> Inputs:
    """Floats are positive, as Adam's second moment must be."""
    random = np.random.default_rng(0)
    inputs = {}
    for port in model.graph.input:
        values = random.random(shape_of(port), np.float32)
        if dtype_of(port) != np.float32:
            values = np.floor(values * (2 if dtype_of(port) == np.bool_ else 256))
        inputs[port.name] = values.astype(dtype_of(port))
    return inputs


def bytes_moved(model: onnx.ModelProto) -> int:
    ports = [*model.graph.input, *model.graph.output]
    return sum(prod(shape_of(port)) * dtype_of(port).itemsize for port in ports)


def copy_bandwidth() -> float:
    """GB/s, read plus written, of as many threads as troupe has, each copying its share."""
    source = np.ones((WORKERS, COPY_BYTES // WORKERS), np.uint8)
    target = source.copy()
    seconds = []
    with ThreadPoolExecutor(WORKERS) as pool:
        for _ in range(15):
            start = time.perf_counter()
            list(pool.map(np.copyto, target, source))
            seconds.append(time.perf_counter() - start)
    return 2 * COPY_BYTES / statistics.median(seconds) / 1e9


def compare_each(bench: Bench, cached: bool) -> Iterator[tuple[Row, onnx.ModelProto]]:
    for graph in GRAPHS:
        name = f"{graph.name}, {'cache' if cached else 'memory'}-sized"
        if not bench.wants(name):
            continue
        text = graph.text(*(graph.cached if cached else graph.uncached))
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> graph {text}')
        if row := bench.compare(name, model, seeded_inputs(model)):
            yield row, model


def run(bench: Bench) -> None:
    bench.report_mean("cache-sized", [row for row, _ in compare_each(bench, cached=True)])
    for row, model in compare_each(bench, cached=False):
        rate, limit = bytes_moved(model) / row.troupe / 1e3, copy_bandwidth()
        bench.report(Row(f"{row.name}, bandwidth", rate, limit, "memcpy", "GB/s", rate / limit))
