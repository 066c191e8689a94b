"""Seeded random programs, with views and in-place writes on two streams, against NumPy."""

import random
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p

import numpy as np
import pytest

from tests.eager.c_api import copy_to_array, create, library
from tests.models.troupe import DTYPE_NUMBERS

POINTER_RESULTS = {
    "wrap": (c_void_p, c_int, c_size_t, c_void_p, c_void_p, c_void_p),
    "op": (c_void_p, c_char_p, c_size_t, c_void_p),
    "int": (c_void_p, c_int64),
    "slice": (c_void_p, c_void_p, c_int64, c_int64, c_int64, c_int64),
    "sum": (c_void_p, c_void_p, c_int64),
}
BINARY = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Max": np.maximum}
UNARY = {"Neg": np.negative, "Abs": np.abs}
STEPS = 40


@pytest.fixture(scope="module")
def lib():
    lib = library()
    for name, arguments in POINTER_RESULTS.items():
        function = getattr(lib, f"trp_array_{name}")
        function.restype, function.argtypes = c_void_p, arguments
    lib.trp_array_assign.argtypes = lib.trp_array_read.argtypes = [c_void_p] * 4
    lib.trp_array_update.argtypes = [c_void_p, c_char_p, c_void_p, c_void_p, c_void_p]
    return lib


class Program:
    """Pairs of a troupe array and the NumPy array that must equal it. Integers wrap alike."""

    def __init__(self, lib, streams, seed):
        self.lib, self.streams, self.random = lib, streams, random.Random(seed)
        # Small ones run at once; large ones are deferred and fused.
        self.size = self.random.choice([4, 6, 130, 200]) + self.random.randrange(3)
        self.memory, self.pairs = [], []
        numbers = np.random.default_rng(seed)
        for dtype in ("i4", "i4", self.random.choice(["i4", "i8", "i2"])):
            data = numbers.integers(-9, 9, (self.size, self.size)).astype(dtype)
            layout = (DTYPE_NUMBERS[data.dtype], 2, (c_int64 * 2)(*data.shape), None)
            self.memory.append(data)
            self.pairs.append((lib.trp_array_wrap(self.stream(), *layout, data.ctypes.data), +data))

    def stream(self):
        return self.random.choice(self.streams)

    def op(self, text, *inputs):
        arrays = (c_void_p * len(inputs))(*inputs)
        return self.lib.trp_array_op(self.stream(), text.encode(), len(inputs), arrays)

    def pick(self):
        return self.random.choice(self.pairs[-6:] if self.random.random() < 0.7 else self.pairs)

    def view(self, pair, shape):
        """A random window of this shape."""
        ours, theirs = pair
        if self.random.random() < 0.3 and all(np.greater_equal(theirs.T.shape, shape)):
            ours, theirs = self.op("Transpose", ours), theirs.T
        for axis, length in enumerate(shape):
            start = self.random.randint(0, theirs.shape[axis] - length)
            bounds = (start, start + length, 1)
            if self.random.random() < 0.2:
                bounds = (start + length - 1, start - 1 if start else -10_000, -1)
            ours = self.lib.trp_array_slice(self.stream(), ours, axis, *bounds)
            theirs = theirs[(slice(None),) * axis + (slice(*bounds),)]
        return ours, theirs

    def two(self):
        a, b = self.pick(), self.pick()
        shape = np.minimum(a[1].shape, b[1].shape)
        if self.random.random() < 0.3:
            shape = np.maximum(shape - 1, 1)
        repeated = [1 if self.random.random() < 0.15 else length for length in shape]
        return self.view(a, shape), self.view(b, repeated)

    def write(self, name):
        (target, expected), (ours, theirs) = self.two()
        if name:
            status = self.lib.trp_array_update(self.stream(), name.encode(), target, ours, None)
            theirs = BINARY[name](expected, theirs)
        else:
            status = self.lib.trp_array_assign(self.stream(), target, ours, None)
        fits = np.result_type(expected, theirs) == expected.dtype
        assert (status == 0) == fits
        if fits:
            expected[...] = theirs.copy()

    def step(self):
        kind = self.random.choice(
            ["binary"] * 4 + ["write"] * 3 + ["unary", "scalar", "sum", "read"]
        )
        name = self.random.choice(list(BINARY))
        ours, theirs = self.pick()
        if kind == "binary":
            a, b = self.two()
            self.pairs.append((self.op(name, a[0], b[0]), BINARY[name](a[1], b[1])))
        elif kind == "write":
            self.write(self.random.choice([name, None]))
        elif kind == "unary":
            name = self.random.choice(list(UNARY))
            self.pairs.append((self.op(name, ours), UNARY[name](theirs)))
        elif kind == "scalar":
            value = self.random.randint(-5, 5)
            scalar = self.lib.trp_array_int(self.stream(), value)
            self.pairs.append((self.op(name, ours, scalar), BINARY[name](theirs, value)))
        elif kind == "sum":
            axis = self.random.randrange(2)
            total = self.lib.trp_array_sum(self.stream(), ours, axis)
            expected = theirs - theirs.sum(axis, theirs.dtype, keepdims=True)
            self.pairs.append((self.op("Sub", ours, total), expected))
        else:
            self.check(ours, theirs)

    def check(self, ours, theirs):
        tensor = create(self.lib.trp_array_read, self.stream(), ours)
        got = copy_to_array(tensor)
        self.lib.trp_tensor_release(tensor)
        np.testing.assert_array_equal(got, theirs, strict=True)


def check_random_program(lib, runtime, device, seed):
    streams = [create(lib.trp_stream_create, runtime.handle, device) for _ in range(2)]
    program = Program(lib, streams, seed)
    try:
        for _ in range(STEPS):
            program.step()
        for pair in reversed(program.pairs):
            program.check(*pair)
    finally:
        for stream in streams:
            lib.trp_stream_destroy(stream)


@pytest.mark.parametrize("seed", range(150))
def test_a_random_program_matches_numpy(lib, runtime, seed):
    check_random_program(lib, runtime, None, seed)


def softmax(a, axis):
    powers = np.exp(a - a.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


ON_TWO_MATRICES = {
    "MatMul": lambda a, b: a @ b,
    "Gemm transA=1 transB=1": lambda a, b: a.T @ b.T,
    "Einsum equation=ij,kl->jl": lambda a, b: np.outer(a.sum(0), b.sum(0)),
    "Concat axis=0": lambda a, b: np.concatenate((a, b)),
    "Concat axis=1": lambda a, b: np.concatenate((a, b), 1),
    "Div": np.divide,
}
ON_ONE_MATRIX = {
    "Softmax axis=0": lambda a: softmax(a, 0),
    "Softmax axis=1": lambda a: softmax(a, 1),
    "ArgMax axis=0 keepdims=0": lambda a: a.argmax(0),
    "ReduceMean": lambda a: a.mean(keepdims=True),
    "Trilu": np.triu,
    "Shape": lambda a: np.array(a.shape),
    "Flatten axis=0": lambda a: a.reshape(1, -1),
    "NonZero": lambda a: np.array(a.nonzero()),
}


@pytest.mark.parametrize("name", [*ON_TWO_MATRICES, *ON_ONE_MATRIX])
def test_plans_shared_between_sizes_and_strides_match_numpy(lib, runtime, name):
    """Few sizes and layouts, so that most calls find a plan that other sizes compiled."""
    stream = create(lib.trp_stream_create, runtime.handle, None)
    choices = random.Random(name)
    memory = np.random.default_rng(0).uniform(1, 2, (48, 50)).astype("f4")

    def matrix(rows, columns):
        dense = memory.ravel()[: rows * columns].reshape(rows, columns)
        window = choices.choice([memory, memory.T, memory[::-2, ::2]])[:rows, :columns]
        return choices.choice([dense, window, dense[:, ::-1]])

    def wrap(a):
        strides = (c_int64 * 2)(*(stride // a.itemsize for stride in a.strides))
        dims = (c_int64 * 2)(*a.shape)
        return lib.trp_array_wrap(stream, DTYPE_NUMBERS[a.dtype], 2, dims, strides, a.ctypes.data)

    try:
        for _ in range(300):
            m, n, k = (choices.choice([1, 2, 3, 5, 6, 17]) for _ in range(3))
            inputs = [matrix(m, n)]
            if name in ON_TWO_MATRICES:
                inputs.append(matrix(*choices.choice([(m, n), (n, k), (k, m), (k, n), (m, k)])))
            arrays = (c_void_p * len(inputs))(*map(wrap, inputs))
            result = lib.trp_array_op(stream, name.encode(), len(inputs), arrays)
            try:
                expected = (ON_TWO_MATRICES | ON_ONE_MATRIX)[name](*inputs)
            except ValueError:
                assert lib.trp_array_dtype(c_void_p(result)) == 0
                continue
            tensor = create(lib.trp_array_read, stream, result)
            got = copy_to_array(tensor)
            lib.trp_tensor_release(tensor)
            assert got.shape == expected.shape
            np.testing.assert_allclose(got, expected, rtol=1e-5)
    finally:
        lib.trp_stream_destroy(stream)
