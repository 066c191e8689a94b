"""Where work goes, what it asks of the driver, and how failures end."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.models.reference import assert_agree, reference_session
from tests.models.troupe import Model, Runtime, TroupeError
from tests.plugins.devices import DeviceRuntime, launches, parse, placement

WEIGHTS = ", ".join(str(i % 7 / 8 - 0.375) for i in range(256))
CHAIN = parse(f"""(float[n, 16] x) => (float[n, 16] y) <float[16, 16] w = {{{WEIGHTS}}}> {{
    a = MatMul(x, w)    b = MatMul(a, w)    y = Softmax(b) }}""")
LOOP = parse("""(float[4, 4] x, float[4, 4] w, int64 trips) => (float[4, 4] y) {
    y = Loop(trips, , x) <body = step (int64 i, bool go, float[4, 4] h) => (bool on, float[4, 4] t)
        { on = Identity(go)    p = MatMul(h, w)    t = Tanh(p) }> }""")
MIXED = parse("""(float[8, 8] x) => (float[8, 8] y) <int64[1] all = {8}> {
    a = MatMul(x, x)    b, i = TopK(a, all)    c = Tanh(b)    d, j = TopK<axis = 0>(c, all)
    e = MatMul(d, x)    y = MatMul(e, d) }""")


def rows(count, width=16):
    return np.random.default_rng(count).standard_normal((count, width), np.float32)


def assert_runs_right(model, graph, **inputs):
    assert_agree(model.run(inputs), reference_session(graph).run(None, inputs))


@pytest.fixture
def chain_file(tmp_path):
    (tmp_path / "chain.onnx").write_bytes(CHAIN)
    return tmp_path / "chain.onnx"


def test_the_validation_layers_are_listening(spy, capfd):
    spy["spoils_barriers"] = 1
    with DeviceRuntime("vulkan") as runtime, runtime.load(CHAIN) as model:
        model.run({"x": rows(2)})
    spy["spoils_barriers"] = 0
    assert "VUID-vkCmdPipelineBarrier" in capfd.readouterr().out


@pytest.mark.parametrize("device", ["vulkan", "vulkan:staging=1"])
def test_a_warm_run_is_one_submission_and_a_new_shape_compiles_nothing(spy, device):
    counters = ("pipelines", "allocations", "recordings", "submissions")
    with DeviceRuntime(device) as runtime, runtime.load(CHAIN) as model:
        model.run({"x": rows(3)})
        spy.take(*counters)
        assert_runs_right(model, CHAIN, x=rows(3) + 1)
        assert spy.take(*counters) == [0, 0, 0, 1]
        assert_runs_right(model, CHAIN, x=rows(300))
        assert spy.take("pipelines", "allocations", "submissions") == [0, 0, 1]


def test_a_weight_is_uploaded_once_and_staged_only_if_it_must_be(spy):
    for device, expected in (("vulkan", 0), ("vulkan:staging=1", 1)):
        spy.take("submissions")
        with DeviceRuntime(device) as runtime, runtime.load(CHAIN):
            assert spy["submissions"] == expected


def test_transfers_larger_than_a_slab_keep_their_staging(spy):
    graph = parse("(float[n] x) => (float[n] y) { y = Neg(x) }")
    x = np.arange(10_000_001, dtype=np.float32)
    with DeviceRuntime("vulkan:staging=1") as runtime, runtime.load(graph) as model:
        model.run({"x": x})
        spy.take("allocations")
        assert np.array_equal(model.run({"x": x})[0], -x)
        assert spy["allocations"] == 0


def test_independent_launches_share_a_barrier(spy):
    def barriers_for(text):
        graph = parse(f"(float[8, 8] a, float[8, 8] b) => (float[8, 8] y) {{ {text} }}")
        with DeviceRuntime("vulkan") as runtime, runtime.load(graph) as model:
            spy.take("barriers", "dispatches")
            assert_runs_right(model, graph, a=rows(8, 8), b=rows(8, 8) + 1)
        return spy.take("barriers", "dispatches")

    # One opens the batch, one precedes the download, and one shows the host its results.
    assert barriers_for("p = MatMul(a, b)  q = MatMul(b, a)  y = MatMul(p, q)") == [3 + 1, 3]
    assert barriers_for("p = MatMul(a, b)  q = MatMul(p, a)  y = MatMul(p, q)") == [3 + 2, 3]


def test_lowered_limits_split_dispatches_and_submissions(spy):
    with (
        DeviceRuntime("vulkan:max_groups=3,max_work=1000000") as runtime,
        runtime.load(CHAIN) as model,
    ):
        spy.take("most_groups", "submissions")
        assert_runs_right(model, CHAIN, x=rows(2000))
    assert spy["most_groups"] == 3
    assert spy["submissions"] > 3


@pytest.mark.parametrize("device", ["vulkan", "vulkan:staging=1"])
def test_sizes_that_grow_a_little_record_no_dispatch(spy, device):
    graph = parse("(float[n, 16] x) => (float[n, 16] y) { y = Softmax(x) }")
    with DeviceRuntime(device) as runtime, runtime.load(graph) as model:
        spy.take("dispatches")
        for count in range(1, 100):
            assert_runs_right(model, graph, x=rows(count))
        assert spy["dispatches"] == 1


@pytest.mark.parametrize("vendor", ["nvidia_units", "amd_units"])
def test_a_product_is_divided_for_the_units_that_the_device_counts(spy, vendor):
    graph = parse(
        "(float[16, 1024] a, float[1024, 16] b) => (float[16, 16] y) { y = MatMul(a, b) }"
    )
    for units, device, groups in ((2, "vulkan", 6), (2, "vulkan:units=1", 3)):
        spy[vendor], spy["most_groups"] = units, 0
        try:
            with DeviceRuntime(device) as runtime, runtime.load(graph) as model:
                assert_runs_right(model, graph, a=rows(16, 1024), b=rows(1024))
        finally:
            spy[vendor] = 0
        assert spy["most_groups"] == groups


def test_loop_state_stays_on_the_device(spy):
    listed = launches(LOOP, "--device", "vulkan", "--strict-device")
    [product] = [each for each in listed if each["primitive"] == "matmul"]
    assert [each for each in listed if each["actor"] == product["actor"]] == [product]
    with DeviceRuntime("vulkan") as runtime, runtime.load(LOOP) as model:
        for trips, batches in ((0, 0), (1, 1), (30, 4)):
            spy.take("submissions")
            assert_runs_right(model, LOOP, x=rows(4, 4), w=rows(4, 4).T / 2, trips=np.array(trips))
            assert spy["submissions"] == 1 + batches + 1, "the uploads, the trips and the download"


def test_fallbacks_are_explained_and_cost_the_fewest_copies():
    assert placement(MIXED, "--device", "vulkan") == [
        *("vulkan upload", "vulkan matmul", "vulkan download"),
        *("cpu sort", "cpu area", "cpu sort"),
        *("vulkan upload", "vulkan matmul", "vulkan matmul", "vulkan download"),
    ]
    reasons = [each["fallback"] for each in launches(MIXED, "--device", "vulkan")[3:5]]
    assert reasons[0] == "vulkan declines this sort"
    assert "saves two copies" in reasons[1]
    with DeviceRuntime("vulkan") as runtime, runtime.load(MIXED) as model:
        assert_runs_right(model, MIXED, x=rows(8, 8) / 4)
    with (
        DeviceRuntime("vulkan", strict=True) as runtime,
        pytest.raises(TroupeError, match="declines this sort, and the device is strict"),
    ):
        runtime.load(MIXED)


def test_float64_goes_to_the_cpu_and_not_to_a_narrower_type():
    graph = parse("(double[4] x) => (double[4] y) { y = Exp(x) }")
    assert placement(graph, "--device", "vulkan") == ["cpu area"]


def test_no_worker_waits_for_the_device(spy):
    with DeviceRuntime("vulkan") as runtime, runtime.load(CHAIN) as model:
        on_cpu: Model = Runtime.load(runtime, CHAIN)
        spy["holds_waits"], spy["waiting"] = 1, 0
        with on_cpu, ThreadPoolExecutor(5) as threads:
            try:
                held = [threads.submit(model.run, {"x": rows(2)}) for _ in range(4)]
                deadline = time.monotonic() + 60
                while spy["waiting"] < len(held) and time.monotonic() < deadline:
                    time.sleep(0.01)
                assert spy["waiting"] == len(held), "twice as many runs as workers are in flight"
                expected = threads.submit(on_cpu.run, {"x": rows(2)}).result(60)
            finally:
                spy["holds_waits"] = 0
            for run in held:
                assert_agree(run.result(), expected)


def test_a_lost_device_fails_its_run_and_no_more(spy):
    with DeviceRuntime("vulkan") as runtime, runtime.load(CHAIN) as model:
        spy["loses_device"] = 1
        try:
            with pytest.raises(TroupeError, match="the Vulkan device was lost"):
                model.run({"x": rows(2)})
            with Runtime.load(runtime, CHAIN) as on_cpu:
                assert_runs_right(on_cpu, CHAIN, x=rows(2))
        finally:
            spy["loses_device"] = 0
        assert_runs_right(model, CHAIN, x=rows(2))


def test_exhausted_memory_fails_its_run_and_no_more():
    with DeviceRuntime("vulkan:memory=1000000") as runtime, runtime.load(CHAIN) as model:
        with pytest.raises(TroupeError, match=r"out of device memory: \d+ bytes"):
            model.run({"x": rows(20000)})
        assert_runs_right(model, CHAIN, x=rows(200))


def test_device_memory_counts_against_the_memory_limit():
    graph = parse("""(float[n, 1] x) => (float[n, 1] y) {
        t = Transpose(x)    square = MatMul(x, t)    y = MatMul(square, x) }""")
    with DeviceRuntime("vulkan") as runtime, runtime.load(graph) as model:
        runtime.limit_memory(100_000)
        with pytest.raises(TroupeError, match="the memory limit is 100000"):
            model.run({"x": rows(200, 1)})
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda _: assert_runs_right(model, graph, x=rows(120, 1)), range(8)))


def test_an_index_out_of_range_names_its_node():
    graph = parse("""(float[3, 16] x, int64[n] at) => (float[n, 16] picked) {
        picked = Gather(x, at) }""")
    with DeviceRuntime("vulkan", strict=True) as runtime, runtime.load(graph) as model:
        with pytest.raises(TroupeError, match="'picked': an index is out of range"):
            model.run({"x": rows(3), "at": np.array([0, 3])})
        assert_runs_right(model, graph, x=rows(3), at=np.array([-3, 2]))


def test_the_profile_has_the_devices_own_times(troupe, chain_file):
    options = ["--device", "vulkan", "--dim", "n=500", "--seconds", 0.05, "--profile", "--json"]
    listed = json.loads(troupe("bench", chain_file, *options).stdout)["launches"]
    times = [each["us"] for each in listed if each["primitive"] == "matmul"]
    assert len(times) == 2
    assert min(times) > 0


def test_a_software_device_is_used_only_when_named_and_then_says_so(troupe, chain_file):
    assert {each["device"] for each in launches(CHAIN)} == {"cpu"}
    [device] = [
        each["description"]
        for each in json.loads(troupe("devices", "--json").stdout)["devices"]
        if each["name"] == "vulkan"
    ]
    warning = troupe("inspect", chain_file, "--device", "vulkan").stderr
    assert ("found no GPU" in warning) == ("software device" in device)
    assert troupe("inspect", chain_file, "--device", "vulkan:0").stderr == ""


@pytest.mark.parametrize(
    ("options", "saying"),
    [
        ("99", "there is no Vulkan device 99"),
        ("0,fast", "bad option 'fast'"),
        ("staging=2", "bad option 'staging=2'"),
        ("memory=2G,memory=1k,units=2G", "bad option 'units=2G'"),
        ("memory=9000000000G", "bad option 'memory=9000000000G'"),
        ("max_groups=0", "bad option 'max_groups=0'"),
    ],
)
def test_bad_options_are_refused(troupe, chain_file, options, saying):
    result = troupe("inspect", chain_file, "--device", f"vulkan:{options}")
    assert result.returncode == 1
    assert saying in result.stderr


def test_without_a_driver_only_the_vulkan_device_is_missing(troupe, chain_file):
    bare = os.environ | {"VK_DRIVER_FILES": str(chain_file.with_name("none.json"))}
    assert troupe("inspect", chain_file, env=bare).returncode == 0
    result = troupe("inspect", chain_file, "--device", "vulkan", env=bare)
    assert result.returncode == 1
    assert "no Vulkan driver is installed" in result.stderr


def test_a_trace_has_the_devices_times_for_each_trip(tmp_path):
    with (
        DeviceRuntime("vulkan") as runtime,
        runtime.load(LOOP) as model,
        runtime.trace(tmp_path / "t.json"),
    ):
        model.run({"x": rows(4, 4), "w": rows(4, 4), "trips": np.array(11)})
    events = json.loads((tmp_path / "t.json").read_text())
    launched = [event["args"] for event in events if event.get("cat") == "launch"]
    times = [each["device_time"] for each in launched if each["primitive"] == "matmul"]
    assert len(times) == 11
    assert min(times) > 0
