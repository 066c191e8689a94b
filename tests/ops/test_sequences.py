"""Sequences whose length, or a position in which, depends on data."""

import numpy as np
import pytest

from tests.models.reference import assert_agree, reference_session
from tests.models.troupe import TroupeError
from tests.ops.nodes import Dice, f32, i64
from tests.ops.test_sweep import parse, run

APPEND = "longer = SequenceInsert (list, next)"
APPEND_TWO = """minus = Neg (next)
    between = SequenceInsert (list, minus)
    longer = SequenceInsert (between, next)"""


def halving(start, append, afterwards):
    """Halves x until it is small, and lists the results."""
    return parse(f"""g (float[2,N] x) => (y, int64 length) {{
        first = {start}
        yes = Constant <value = bool {{1}}> ()
        last, all = Loop ("", yes, x, first) <body =
            b (int64 i, bool c, float[2,N] now, seq(float[2,N]) list)
                => (bool more, float[2,N] next, seq(float[2,N]) longer) {{
            half = Constant <value = float {{0.5}}> ()
            next = Mul (now, half)
            size = ReduceL1 <keepdims = 0> (next)
            more = Greater (size, half)
            {append}
        }}>
        length = SequenceLength (all)
        {afterwards}
    }}""")


@pytest.mark.parametrize("start", ["SequenceEmpty ()", "SequenceConstruct (x, x)"])
@pytest.mark.parametrize("append", [APPEND, APPEND_TWO], ids=["one", "two"])
@pytest.mark.parametrize(
    "afterwards",
    [
        *(
            f"y = ConcatFromSequence <axis = {a}, new_axis = {n}> (all)"
            for a in (0, -1)
            for n in (0, 1)
        ),
        "end = Constant <value_int = -1> () y = SequenceAt (all, end)",
        "more = SequenceInsert (all, x) y = ConcatFromSequence <axis = 1> (more)",
    ],
)
def test_a_loop_appends_for_as_long_as_data_says(runtime, start, append, afterwards):
    model = halving(start, append, afterwards)
    reference = reference_session(model)
    with runtime.load(model) as loaded:
        for columns, scale in ((3, 0.01), (3, 1000), (5, 9)):
            feeds = {"x": Dice(0).floats(2, columns) * scale}
            assert_agree(loaded.run(feeds), reference.run(None, feeds))


def test_a_loop_that_counts_appends_tensors_of_any_shape(runtime):
    model = parse("""g (float[2,N] x) => (y) {
        first = SequenceEmpty ()
        yes = Constant <value = bool {1}> ()
        three = Constant <value_int = 3> ()
        last, none, all = Loop ("", yes, x, three, first) <body =
            b (int64 i, bool c, float[2,M] now, int64 left, seq(float[2,K]) list)
                => (bool more, float[2,L] next, int64 fewer, seq(float[2,J]) longer) {
            one = Constant <value_int = 1> ()
            next = Concat <axis = 1> (now, x)
            fewer = Sub (left, one)
            more = Greater (left, one)
            longer = SequenceInsert (list, next)
        }>
        less = SequenceErase (all)
        y = ConcatFromSequence <axis = 1> (less)
    }""")
    feeds = {"x": Dice(0).floats(2, 3)}
    with runtime.load(model) as loaded:
        assert_agree(loaded.run(feeds), reference_session(model).run(None, feeds))


def test_what_needs_a_fixed_length_says_so(runtime):
    erasing = "less = SequenceErase (all) y = ConcatFromSequence <axis = 0> (less)"
    with pytest.raises(TroupeError, match="length depends on computed data"):
        run(runtime, halving("SequenceEmpty ()", APPEND, erasing), x=Dice(0).floats(2, 3))


def counted(body):
    return parse(f"""g (float[N] x) => (y) {{
        count = Size (x)
        yes = Constant <value = bool {{1}}> ()
        first = SequenceEmpty ()
        pieces = SplitToSequence (x)
        all = Loop (count, yes, first) <body = b (int64 i, bool c, seq(float[?]) list)
                => (bool more, seq(float[?]) longer) {{
            more = Identity (c)
            {body}
            {APPEND}
        }}>
        y = ConcatFromSequence <axis = 0> (all)
    }}""")


def test_a_long_list_is_not_unrolled(runtime):
    x = Dice(0).floats(100_000)
    model = counted("piece = SequenceAt (pieces, i) next = Neg (piece)")
    assert_agree(run(runtime, model, x=x), [-x])


def test_items_may_differ_in_shape_if_sizes_count_the_trips(runtime):
    model = counted("""zero = Constant <value_ints = [0]> ()
        end = Unsqueeze (i, zero)
        next = Slice (x, zero, end)""")
    assert_agree(run(runtime, model, x=f32([1, 2, 3, 4])), [f32([1, 1, 2, 1, 2, 3])])


def test_data_chooses_a_position(runtime):
    model = parse("""g (float[3] x, int64[20] picks) => (y) {
        minus = Neg (x)
        list = SequenceConstruct (x, minus)
        position = ReduceSum <keepdims = 0> (picks)
        y = SequenceAt (list, position)
    }""")
    x = f32([1, 2, 3])
    with runtime.load(model) as loaded:
        for position, expected in ((0, x), (1, -x), (-1, -x)):
            assert_agree(loaded.run({"x": x, "picks": i64([position] + [0] * 19)}), [expected])
        with pytest.raises(TroupeError, match="index 20 is out of range"):
            loaded.run({"x": x, "picks": np.ones(20, np.int64)})
