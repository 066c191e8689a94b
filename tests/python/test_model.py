"""troupe.Model, and the parts of the C API that it stands on."""

import asyncio
import gc
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import pytest

import troupe
from tests.models.troupe import COMMAND
from tests.python.graphs import COUNT, ENDLESS, PAIR, serialised, with_metadata
from troupe import _native

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def pair():
    with troupe.Model(PAIR) as model:
        yield model


def test_ports_and_results(pair):
    assert pair.inputs == (troupe.Port("x", "float32", ("batch", 3), False),)
    assert [port.name for port in pair.outputs] == ["twice", "negated"]
    outputs = pair.run(types.MappingProxyType({"x": X}))
    assert {name: array.tolist() for name, array in outputs.items()} == {
        "twice": (2 * X).tolist(),
        "negated": (-X).tolist(),
    }
    assert pair.run({"x": X[:0]})["twice"].shape == (0, 3)


@pytest.mark.parametrize(
    "x",
    [
        np.asfortranarray(X),
        X[::-1, ::-1],
        np.broadcast_to(X[0], (4, 3)),
        X.astype(">f4"),
        np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(2, 3),
        memoryview(X),
        [[1, 2, 3]],
    ],
)
def test_any_layout_is_taken(pair, x):
    np.testing.assert_array_equal(pair.run({"x": x})["twice"], 2 * np.array(x))


@pytest.mark.parametrize("dtype", [*map(np.dtype, "?bBhHiIlLqQefd"), np.dtype(ml_dtypes.bfloat16)])
def test_every_type_goes_through(dtype):
    number = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype.name))
    name = onnx.TensorProto.DataType.Name(number).lower()
    model = troupe.Model(serialised(f"g ({name}[2,3] x) => ({name}[3,2] y) {{ y = Transpose(x) }}"))
    y = model.run({"x": X.astype(dtype)})["y"]
    assert y.dtype == dtype
    assert y.tobytes() == X.astype(dtype).T.tobytes()


def test_outputs_are_not_copied_and_outlive_everything():
    with troupe.Runtime(1) as runtime, troupe.Model(PAIR, runtime=runtime) as model:
        twice = model.run({"x": np.ones((100_000, 3), np.float32)})["twice"]
        assert not twice.flags.owndata
        assert runtime.memory().live >= twice.nbytes
    twice += 1
    assert (twice == 3).all()
    with pytest.raises(troupe.InputError, match="closed"):
        model.run({"x": X})


def test_outputs_go_to_the_callers_arrays(pair):
    twice = np.empty_like(X)
    assert pair.run({"x": X}, out={"twice": twice})["twice"] is twice
    np.testing.assert_array_equal(twice, 2 * X)
    for out in ({"twice": twice[:, ::-1]}, {"twice": twice[:1]}, {"thrice": twice}):
        with pytest.raises(troupe.InputError, match="ice'"):
            pair.run({"x": X}, out=out)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, "input 'x' is missing"),
        ({"y": X}, "no input 'y'"),
        ({"x\0y": X}, "null character"),
        ({"x": X.T}, r"expects float32 \[batch, 3\]"),
        ({"x": X.astype(np.float64)}, "is float64"),
        ({"x": X.astype(np.complex64)}, "'x' has type complex64"),
        ({"x": None}, "'x' "),
    ],
)
def test_bad_inputs_are_named(pair, inputs, message):
    with pytest.raises(troupe.InputError, match=message):
        pair.run(inputs)


def test_failures_to_load_have_classes(tmp_path):
    for source in (tmp_path / "absent.onnx", b"\xff nonsense"):
        with pytest.raises(troupe.ModelError):
            troupe.Model(source)
    with pytest.raises(troupe.ResourceError, match="no device 'absent'"):
        troupe.Model(PAIR, device="absent")
    with pytest.raises(troupe.InputError, match="not 'fp3'"):
        troupe.Model(PAIR, precision="fp3")


def test_runs_hold_no_reference_to_their_inputs(pair):
    x = X.copy()
    before = sys.getrefcount(x)
    pair.run({"x": x})
    asyncio.run(pair.run_async({"x": x}))
    with pytest.raises(troupe.InputError):
        pair.run({"x": x, "y": None})
    assert sys.getrefcount(x) == before


def test_metadata(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(with_metadata())
    properties = {"labels": "猫\n犬" * 3000, "escape": "\x1b[2J"}
    expected = ("maker", "1.2", "org.example", "about", "pair", "of graph", 1 << 40, properties)
    assert troupe.Model(path).metadata == expected

    shown = subprocess.check_output([COMMAND, "inspect", path], text=True)
    assert "producer maker 1.2\nmetadata labels: (21000 bytes" in shown
    assert "\x1b" not in shown
    listed = json.loads(subprocess.check_output([COMMAND, "inspect", path, "--json"]))["metadata"]
    assert {each["key"]: each["value"] for each in listed["properties"]} == properties
    assert listed["version"] == 1 << 40


def test_outputs_that_are_not_chosen_are_not_compiled():
    source = serialised("""g (float[2, 3] x, bool c) => (float[2, 3] odd, float[2, 3] y) {
        odd = unknown.Operator(x)
        captured = Neg(x)
        y = If(c) <then_branch = a () => (float[2, 3] p) { p = Identity(captured) },
                   else_branch = b () => (float[2, 3] q) { q = Identity(x) }> }""")
    with pytest.raises(troupe.ModelError, match="Operator"):
        troupe.Model(source).run({"x": X, "c": True})
    outputs = troupe.Model(source, outputs=["y"]).run({"x": X, "c": True})
    assert list(outputs) == ["y"]
    np.testing.assert_array_equal(outputs["y"], -X)
    with pytest.raises(troupe.InputError, match="no output 'captured'"):
        troupe.Model(source, outputs=["captured"])


def test_placement():
    assert troupe.Model(PAIR, fuse=False).placement() == ("cpu", 2, 0)
    assert troupe.Model(PAIR, outputs=["twice"]).placement() == ("cpu", 1, 0)


def test_a_trace_uses_the_given_names(tmp_path):
    models = [troupe.Model(PAIR, name=name) for name in ("detector", "reader")]
    with troupe.trace(tmp_path / "trace.json"):
        for model in models:
            model.run({"x": X})
    summary = subprocess.check_output([f"{COMMAND}-trace", "summary", tmp_path / "trace.json"])
    assert b"detector" in summary
    assert b"reader" in summary


def test_a_trace_has_spans_and_counters(tmp_path):
    recording = troupe.trace(tmp_path / "trace.json")
    with troupe.span("too early"), recording, troupe.span("outer"), troupe.span("inner"):
        troupe.counter("loss", -0.125)
        troupe.counter("loss", float("nan"))
    events = json.loads((tmp_path / "trace.json").read_text())
    assert [e["name"] for e in events if e.get("cat") == "span"] == ["inner", "outer"]
    assert [e["args"]["value"] for e in events if e.get("cat") == "counter"] == [-0.125]


def test_timeout_and_memory_limit():
    with pytest.raises(TimeoutError):
        troupe.Model(COUNT).run(ENDLESS, timeout=0)
    with troupe.Runtime(1) as runtime, troupe.Model(PAIR, runtime=runtime) as model:
        runtime.set_memory_limit(1 << 16)
        with pytest.raises(troupe.ResourceError):
            model.run({"x": np.ones((1 << 20, 3), np.float32)})
        assert model.counters().failed == 1


def test_threads_share_a_model(pair):
    with ThreadPoolExecutor(4) as threads:
        sums = threads.map(lambda n: pair.run({"x": X + n})["twice"].sum(), range(500))
    assert list(sums) == [30 + 12 * n for n in range(500)]


# ---- Ctrl-C. The timer's thread can run only if the run has let go of the GIL ----


def press_ctrl_c():
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()


@pytest.fixture
def set_handler():
    previous = signal.getsignal(signal.SIGINT)
    yield lambda handler: signal.signal(signal.SIGINT, handler)
    signal.signal(signal.SIGINT, previous)


def test_ctrl_c_stops_a_run(set_handler):
    set_handler(signal.default_int_handler)
    model = troupe.Model(COUNT)
    press_ctrl_c()
    with pytest.raises(KeyboardInterrupt):
        model.run(ENDLESS, timeout=30)
    assert model.counters().running.total_seconds < 29
    assert model.run({"trips": 3, "x": [1]})["y"] == 4


def test_a_run_goes_on_if_the_handler_raises_nothing(set_handler):
    calls = []
    set_handler(lambda *_: calls.append(time.monotonic()))
    press_ctrl_c()
    with pytest.raises(troupe.TimeLimitError):
        troupe.Model(COUNT).run(ENDLESS, timeout=1)
    assert len(calls) == 1


def test_signals_do_not_extend_a_timeout(set_handler):
    presses = []

    def press_again(*_):
        presses.append(None)
        if len(presses) < 10:
            timers.append(threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)))
            timers[-1].start()

    timers, model = [], troupe.Model(COUNT)
    set_handler(press_again)
    press_again()
    with pytest.raises(troupe.TimeLimitError):
        model.run(ENDLESS, timeout=0.7)
    set_handler(lambda *_: None)
    for timer in timers:
        timer.join()
    assert len(presses) < 10


def test_closing_a_loop_stops_its_runs():
    model, loop = troupe.Model(COUNT, runtime=troupe.Runtime(1)), asyncio.new_event_loop()
    task = loop.create_task(model.run_async(ENDLESS, timeout=30))
    loop.run_until_complete(asyncio.sleep(0.02))
    loop.close()
    while not model.counters().failed:
        time.sleep(0.01)
    assert model.counters().running.total_seconds < 29
    closed = weakref.ref(loop)
    del loop, task
    gc.collect()
    assert closed() is None


def test_a_model_outlives_its_runtime():
    with troupe.Runtime(1) as runtime:
        model = troupe.Model(PAIR, runtime=runtime)
    for outputs in (model.run({"x": X}), asyncio.run(model.run_async({"x": X}))):
        np.testing.assert_array_equal(outputs["negated"], -X)


def test_lists_are_not_cast_to_another_kind():
    model = troupe.Model(COUNT)
    for trips, x in ((1.7, [0]), (1, [None]), (1, ["3"]), (1, [1j])):
        with pytest.raises(troupe.InputError, match="another kind"):
            model.run({"trips": trips, "x": x})
    model = troupe.Model(serialised("g (uint8[n] x) => (uint8[n] y) { y = Identity(x) }"))
    for x in ([], [True], [0, 255]):
        assert model.run({"x": x})["y"].tolist() == x


# ---- Forks ----


def in_child(function):
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join(60)
    child.kill()
    return child.exitcode


def test_a_model_works_in_the_child_of_a_fork(pair, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pair.onnx").write_bytes(PAIR)
    from_file = troupe.Model("pair.onnx")
    earlier = from_file.run({"x": X})

    def work():
        os.chdir("/")
        for model in (pair, from_file):
            np.testing.assert_array_equal(model.run({"x": X})["twice"], earlier["twice"])
            np.testing.assert_array_equal(asyncio.run(model.run_async({"x": X}))["negated"], -X)
        earlier.clear()

    assert in_child(work) == 0
    np.testing.assert_array_equal(from_file.run({"x": X})["twice"], earlier["twice"])


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_child_needs_no_path(tmp_path, is_replaced):
    path = tmp_path / "model.onnx"
    path.write_bytes(PAIR)
    model = troupe.Model(path)
    path.unlink()
    if is_replaced:
        path.write_bytes(COUNT)
    assert in_child(lambda: np.testing.assert_array_equal(model.run({"x": X})["negated"], -X)) == 0


@pytest.mark.parametrize("as_bytes", [False, True])
def test_a_child_does_not_load_other_weights(tmp_path, as_bytes):
    proto = onnx.load_from_string(
        serialised("g (float[2, 3] x) => (float[2, 3] y) {y = Add(x, w)}")
    )
    inner, outer = (onnx.numpy_helper.from_array(*t) for t in ((np.ones(99999), "big"), (X, "w")))
    onnx.external_data_helper.set_external_data(outer, "weights")
    outer.ClearField("raw_data")
    proto.graph.initializer.extend([inner, outer])
    path = tmp_path / "model.onnx"
    path.write_bytes(proto.SerializeToString())
    X.tofile(tmp_path / "weights")
    model = troupe.Model(path.read_bytes(), data_dir=tmp_path) if as_bytes else troupe.Model(path)
    path.unlink()
    assert in_child(lambda: np.testing.assert_array_equal(model.run({"x": X})["y"], 2 * X)) == 0
    (-X).tofile(tmp_path / "other")
    (tmp_path / "other").replace(tmp_path / "weights")

    def work():
        with pytest.raises(troupe.ModelError, match="weights' has changed"):
            model.run({"x": X})

    assert in_child(work) == 0


def test_a_child_does_not_load_another_file_unawares(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(PAIR)
    model = troupe.Model(path)
    path.write_bytes(COUNT)

    def work():
        with pytest.raises(troupe.ModelError, match="has changed"):
            model.run({"x": X})

    assert in_child(work) == 0


# ---- asyncio ----


def test_awaited_runs_are_batched():
    async def serve(model, slow):
        # It holds the only worker, so the others are queued together.
        blocker = asyncio.create_task(slow.run_async(ENDLESS, urgent=True))
        runs = asyncio.gather(*(model.run_async({"x": X + n}) for n in range(50)))
        await asyncio.sleep(0.05)
        blocker.cancel()
        return await runs

    with troupe.Runtime(1) as runtime, troupe.Model(PAIR, runtime=runtime) as model:
        model.enable_batching(8)
        results = asyncio.run(serve(model, troupe.Model(COUNT, runtime=runtime)))
        assert [each["twice"].sum() for each in results] == [30 + 12 * n for n in range(50)]
        assert model.counters().succeeded == 50
        assert model.counters().batched > 0


def test_cancelling_a_task_stops_its_run_and_frees_its_place():
    async def serve(model):
        first = asyncio.create_task(model.run_async(ENDLESS))
        await asyncio.sleep(0.01)
        with pytest.raises(troupe.BusyError):
            await model.run_async(ENDLESS)
        first.cancel()
        with pytest.raises(asyncio.CancelledError):
            await first
        with pytest.raises(troupe.TimeLimitError):
            await model.run_async(ENDLESS, timeout=0.01)

    with troupe.Runtime(1) as runtime, troupe.Model(COUNT, runtime=runtime) as model:
        runtime.set_run_limit(1)
        asyncio.run(serve(model))


# ---- State ----

DECODER = serialised("""g (float[batch, 1] x, float[batch, past_length] past_k)
        => (float[batch, 1] y, float[batch, total] present_k) {
    present_k = Concat<axis = 1>(past_k, x)
    axes = Constant<value = int64[1] {1}>()
    y = ReduceSum(present_k, axes) }""")


def test_state_grows_and_can_be_cloned_and_cut():
    model = troupe.Model(DECODER)
    state = model.new_state()

    def step(state, value):
        return model.run({"x": [[value], [10 * value]]}, state)["y"].ravel().tolist()

    assert [step(state, n) for n in (1, 2, 3)] == [[1, 10], [3, 30], [6, 60]]
    clone = state.clone()
    clone.truncate(1)
    assert step(clone, 5) == [6, 60]
    with pytest.raises(troupe.InputError):
        model.run({"x": [[1, 2]]}, state)
    assert list(asyncio.run(model.run_async({"x": [[4], [40]]}, state))) == ["y"]
    assert state.values["past_k"].tolist() == [[1, 2, 3, 4], [10, 20, 30, 40]]
    state.reset()
    assert step(state, 7) == [7, 70]


def test_a_state_serves_one_run_at_a_time():
    model = troupe.Model(COUNT)
    state = model.new_state({"y": "x"})

    async def overlap():
        endless = asyncio.create_task(model.run_async({"trips": ENDLESS["trips"]}, state))
        await asyncio.sleep(0)  # Starts it.
        with pytest.raises(troupe.InputError, match="another run"):
            await model.run_async({"trips": 2}, state)
        endless.cancel()
        with pytest.raises(asyncio.CancelledError):
            await endless

    asyncio.run(overlap())
    assert (model.run({"trips": 2}, state), state.values["x"]) == ({}, 2)


@pytest.mark.parametrize(
    "inputs", [[X], {"trips": 1, "x": [[1], [1, 2]]}, {"trips": 1 << 63, "x": [0]}]
)
def test_what_is_no_array_is_an_input_error(inputs):
    with pytest.raises(troupe.InputError, match=r"ragged|dict"):
        troupe.Model(COUNT).run(inputs)


def test_a_child_sees_a_link_that_was_switched_during_the_load(tmp_path, monkeypatch):
    proto = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 18]>
        g () => (float[1] y) <float[1] w = ["location": "weights"]> { y = Identity(w) }""")
    onnx.save(proto, tmp_path / "model.onnx")
    np.float32(1).tofile(tmp_path / "old")
    np.float32(2).tofile(tmp_path / "new")
    (tmp_path / "weights").symlink_to("old")
    (tmp_path / "link").symlink_to("new")
    load = _native.load

    def load_then_switch(*arguments):
        monkeypatch.undo()
        handle = load(*arguments)
        (tmp_path / "link").replace(tmp_path / "weights")
        return handle

    monkeypatch.setattr(_native, "load", load_then_switch)
    model = troupe.Model(tmp_path / "model.onnx")
    assert model.run({})["y"].tolist() == [1]

    def work():
        with pytest.raises(troupe.ModelError, match="weights' has changed"):
            model.run({})

    assert in_child(work) == 0


def test_state_by_given_pairs():
    model = troupe.Model(COUNT)
    state = model.new_state({"y": "x"})
    for _ in range(3):
        assert model.run({"trips": 2}, state) == {}
    assert state.values["x"] == 6
    for pairs in (None, {"y": "z"}, {"z": "x"}):
        with pytest.raises(troupe.InputError, match="the model has no"):
            model.new_state(pairs)
