"""troupe-trace summary and diff, and the debugging options of troupe run."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.tools.traces import (
    HOSTILE_NAME,
    WrittenTrace,
    branching_request,
    record_pipeline,
    report,
    troupe_trace,
)


def causes(path):
    """The first subject of each."""
    return {found["cause"]: found["subject"] for found in report("summary", path)["causes"][::-1]}


def findings(path):
    return [(f["scope"], f["cause"], f["subject"]) for f in report("summary", path)["causes"]]


def test_a_batched_request_has_its_batchs_path():
    trace = branching_request()
    trace.span("run", "model", 0, 110, run=8, batch=7, tag="43", status="ok")
    slowest = report("summary", trace.save("t.json"))["slowest"]
    assert (slowest["run"], slowest["memory_wait_us"], slowest["off_cpu_us"]) == (8, 10, 13)
    assert slowest["path"][0] == {"name": "dense", "state": "running", "time_us": 40}


def test_critical_path_follows_the_slower_branch():
    summary = report("summary", branching_request().save("t.json", dropped=3))
    slowest = summary["slowest"]
    parts = [slowest[f"{state}_us"] for state in ("running", "queued", "off_cpu", "memory_wait")]
    assert parts == [6 + 52 + 6, 2 + 7 + 4, 13, 10]
    assert "quick" not in [step["name"] for step in slowest["path"]]
    assert slowest["path"][0] == {"name": "dense", "state": "running", "time_us": 40}
    assert (summary["requests"], summary["dropped"], summary["cut_short"]) == (1, 3, False)
    assert [(op["name"], op["time_us"]) for op in summary["ops"]] == [("MatMul", 50)]
    actors = {actor["name"]: actor for actor in summary["actors"]}
    assert (actors["join"]["messages"], actors["join"]["time_us"]) == (2, 8)
    assert (actors["fork"]["then"], actors["fork"]["else"]) == (0, 1)
    assert [worker["busy_us"] for worker in summary["workers"]] == [26, 65]
    holders = {holder["name"]: holder["bytes"] for holder in summary["memory"]["holders"]}
    assert (summary["memory"]["peak_bytes"], holders) == (96, {"a": 64, "b": 32})


def test_an_answer_that_waits_for_its_caller_is_queued():
    trace = WrittenTrace()
    trace.span("run", "model", 0, 100, run=1)
    trace.slice("handler", "kernel", 0, 10, run=1)
    trace.slice("handler", "other", 5, 100, 2)
    assert report("summary", trace.save("t.json"))["slowest"]["queued_us"] == 90
    assert causes("t.json") == {"busy_workers": "other"}


def test_a_trace_cut_anywhere_still_opens():
    text = branching_request().text()
    for size in range(text.index(",\n"), len(text) - 2, 37):
        Path("cut.json").write_text(text[:size])
        summary = report("summary", "cut.json")
        assert summary["cut_short"]
        assert summary["events"] >= text[:size].count(",\n")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "an empty file"),
        ('[{"ph": "X"}]', "a trace that troupe wrote"),
        (WrittenTrace().text().replace('"version": 1', '"version": 9'), "version 9"),
        (branching_request().text().replace('"slow"', "slow"), "damaged at event 8"),
        (branching_request().text().replace('"slow"', r'"C:\users"'), "damaged at event 8"),
        (branching_request().text().replace('"ts": 25', '"ts": "25"'), "damaged at event 8"),
    ],
)
def test_refuses_other_files(text, words):
    Path("t.json").write_text(text)
    result = troupe_trace("summary", "t.json")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("troupe-trace: t.json: ")
    assert words in result.stderr


@pytest.mark.parametrize("call", ["", "summary", "view a", "diff a", "summary a --fast"])
def test_a_wrong_call_exits_with_2(call):
    result = troupe_trace(*call.split())
    assert result.returncode == 2
    assert "Usage:" in result.stderr


def test_names_a_slow_actor():
    path = record_pipeline("slow")
    assert report("summary", path)["slowest"]["tag"] == "112"
    assert ("slow_actor", "lookup") in [found[1:] for found in findings(path)]
    assert "blocked" not in causes(path)
    assert "flooded_mailbox" not in causes(path)


def test_names_a_flooded_mailbox():
    assert ("tail", "flooded_mailbox", "lookup") in findings(record_pipeline("flood"))


@pytest.mark.parametrize("fault", ["block", "sleepy"])
def test_names_an_actor_that_blocks(fault):
    found = report("summary", record_pipeline(fault))["causes"]
    (blocked,) = (finding for finding in found if finding["cause"] == "blocked")
    assert blocked["subject"] == "lookup"
    assert "trp_offload" in blocked["text"]


def test_names_a_stage_that_is_always_slow():
    assert ("typical", "slow_actor", "lookup") in findings(record_pipeline("heavy"))


def test_the_typical_request_comes_before_the_tail():
    trace = WrittenTrace()
    for run in range(1, 21):
        start, hiccup = run * 1000, 500 if run == 9 else 1
        trace.span("run", "query", start, start + 30 + hiccup, run=run)
        trace.slice("handler", "steady", start, start + 30, run=run, sent=start, from_=1000)
        end = start + 30 + hiccup
        trace.slice("handler", "erratic", start + 30, end, 2, run=run, sent=start + 30, from_=1)
    expected = [("typical", "slow_actor", "steady"), ("tail", "slow_actor", "erratic")]
    assert findings(trace.save("t.json")) == expected


@pytest.mark.parametrize(
    ("work", "named"),
    [(55, ["off_cpu"]), (100, ["off_cpu", "slow_actor"]), (230, ["slow_actor", "off_cpu"])],
)
def test_beside_a_preemption_jitter_is_left_out_and_much_work_leads(work, named):
    trace = WrittenTrace()
    for run in range(1, 21):
        start, (ran, off_cpu) = run * 1000, (work, 400) if run == 9 else (30, 0)
        trace.span("run", "query", start, start + ran + off_cpu, run=run)
        name = f"stage {run}"
        trace.slice("handler", name, start, start + ran + off_cpu, run=run, off_cpu=off_cpu)
    tail = [cause for scope, cause, _ in findings(trace.save("t.json")) if scope == "tail"]
    assert tail == named


def test_spans_are_no_work_and_their_names_stay_text():
    trace, name = WrittenTrace(), "\x1b[31m\x9b"
    for depth, category in enumerate(["span", "span", "handler", "span", "span", "launch"]):
        trace.slice(category, name, depth, 100 - depth)
    path = trace.save("t.json")
    assert [worker["busy_us"] for worker in report("summary", path)["workers"]] == [96]
    text = troupe_trace("summary", path).stdout
    assert "Time by span" in text
    assert not {"\x1b", "\x9b"} & set(text)


def test_spans_counters_and_the_ends_of_long_names_are_recorded():
    path = record_pipeline("none", "é".encode() * 40 + b"shard 7")
    summary = report("summary", path)
    assert {span["name"]: span["count"] for span in summary["spans"]} == {"search": 20, "copy": 40}
    assert "é" * 9 + "..." + "é" * 13 + "shard 7" in [actor["name"] for actor in summary["actors"]]
    points = [e for e in json.loads(Path(path).read_text()) if e.get("cat") == "counter"]
    assert sorted(point["args"]["value"] for point in points) == [i - 4.5 for i in range(20)]


def save_layers():
    nodes = [
        {"op": "MatMul", "inputs": [a, "x"], "outputs": [b]} for a, b in ("xa", "ab", "bc", "cy")
    ]
    inputs = [{"name": "x", "type": "float32", "shape": [512, 512]}]
    model = {"troupe": 1, "inputs": inputs, "nodes": nodes, "outputs": ["y"]}
    Path("layers.json").write_text(json.dumps(model))
    return "layers.json"


def record_bench(troupe, *options, **process):
    call = ("bench", save_layers(), "--seconds", "0.5", "--trace", "t.json", *options)
    result = troupe(*call, **process)
    assert result.returncode == 0, result.stderr
    return "t.json"


def test_names_a_tight_memory_limit(troupe):
    # A refusal says what the run needs so far, which leads to a limit that fits exactly one.
    limit = "1"
    once = ("bench", save_layers(), "--seconds", 0, "--workers", 4, "--memory-limit")
    while needed := re.search(r"needs at least (\d+)", troupe(*once, limit).stderr):
        assert int(needed[1]) > int(limit)
        limit = needed[1]
    path = record_bench(troupe, "--clients", 4, "--workers", 4, "--memory-limit", limit)
    assert "layers" in causes(path)["memory_limit"]
    assert "memory_limit" not in causes(record_bench(troupe, "--clients", 4, "--workers", 4))


def test_names_a_hogged_processor(troupe):
    def use_one_processor():
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

    spin = [sys.executable, "-c", "while True: pass"]
    with subprocess.Popen(spin, preexec_fn=use_one_processor) as hog:
        try:
            path = record_bench(troupe, "--workers", 1, preexec_fn=use_one_processor)
        finally:
            hog.kill()
    assert "off_cpu" in causes(path)


def test_names_stay_text():
    path = record_pipeline("slow", HOSTILE_NAME)
    assert HOSTILE_NAME.decode(errors="replace") in [found[2] for found in findings(path)]
    for call in (("summary", path), ("diff", branching_request().save("a.json"), path)):
        text = troupe_trace(*call).stdout
        assert "</script>" in text
        assert "\x1b" not in text


def steady_service(path, period=100, cost=20, flops=1000, wait=1, starved=0, **absences):
    trace = WrittenTrace()
    for run, start in enumerate(range(0, 10_000, period), 1):
        begin, end = start + wait, start + wait + cost
        trace.span("run", "model", start, end, run=run)
        trace.slice("handler", "kernel", begin, end, run=run, sent=start, **absences)
        trace.span("memory_wait", "waiting for memory", start, start + starved, run=run)
        if flops:
            trace.slice("launch", "dense", begin, end, run=run, flops=flops)
    return trace.save(path)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({}, "none"),
        ({"cost": 10}, "none"),
        ({"period": 25}, "more_load"),
        ({"wait": 50}, "more_load"),
        ({"cost": 60, "flops": 3000}, "larger_inputs"),
        ({"cost": 60}, "slower_kernels"),
        ({"cost": 60, "off_cpu": 40}, "off_cpu"),
        ({"period": 133, "wait": 8, "starved": 7}, "memory_limit"),
    ],
)
def test_diff_tells_load_from_size_from_speed(change, reason):
    traces = steady_service("a.json"), steady_service("b.json", **change)
    assert report("diff", *traces)["reason"] == reason


@pytest.mark.parametrize(("blocked", "reason"), [(0, "slower_kernels"), (40, "blocked")])
def test_diff_tells_blocking_from_work(blocked, reason):
    before = steady_service("a.json", flops=0)
    after = steady_service("b.json", flops=0, cost=60, blocked=blocked)
    assert report("diff", before, after)["reason"] == reason


def save_logarithm():
    steps = [("Neg", "x", "negated"), ("Log", "negated", "a/log"), ("Exp", "a/log", "y")]
    nodes = [{"op": op, "inputs": [a], "outputs": [b]} for op, a, b in steps]
    model = {"troupe": 1, "inputs": ["x"], "nodes": nodes, "outputs": ["y"]}
    Path("m.json").write_text(json.dumps(model))
    return "m.json"


def test_check_finite_names_the_first_node(troupe, fails):
    call = ("run", save_logarithm(), "-i", "x.npy", "--check-finite", "--no-fuse")
    np.save("x.npy", np.float32([-1, -2]))
    assert troupe(*call).returncode == 0
    np.save("x.npy", np.float32([-1, 2]))
    fails(*call, saying=["a/log", "a NaN", "element 1"])
    np.save("x.npy", np.float32([0, -1]))
    fails(*call, saying=["a/log", "an infinity", "element 0"])


def test_dump_writes_each_launch(troupe):
    np.save("x.npy", np.float32([[-1, -2], [-3, -4]]))
    assert (
        troupe("run", save_logarithm(), "-i", "x.npy", "--dump", "d/e", "--no-fuse").returncode == 0
    )
    files = sorted(Path("d/e").iterdir())
    assert [f.name for f in files] == ["00000_negated.npy", "00001_a_log.npy", "00002_y.npy"]
    np.testing.assert_allclose(np.load(files[1]), np.log([[1, 2], [3, 4]]), atol=1e-6)
