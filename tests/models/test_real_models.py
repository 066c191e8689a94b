"""Published models, against ONNX Runtime, within 1e-4 of each output's largest value."""

import ctypes
import json
from contextlib import ExitStack
from ctypes import CFUNCTYPE, c_size_t, c_void_p

import numpy as np
import pytest

from tests.models.inputs import decoder_cache, decoder_step, images, sentences, speech_chunks
from tests.models.reference import assert_agree, reference_session
from tests.models.troupe import Call, Runtime
from tests.models.zoo import model_path

# "Once upon a time, in a land far away, there", in GPT-2's tokens.
PROMPT = [7454, 2402, 257, 640, 11, 287, 257, 1956, 1290, 1497, 11, 612]
TWO_SIZES = {
    "minilm": lambda: [sentences(1, 16), sentences(3, 9)],
    "resnet18": lambda: [images(1), images(2)],
    "silero_vad": lambda: speech_chunks(16000, 1) + speech_chunks(8000, 1),
    "distilgpt2": lambda: [decoder_step([262], decoder_cache(past)) for past in (8, 9)],
}


def assert_matches_reference(runtime, name, cases, fuse=True):
    reference = reference_session(model_path(name))
    with runtime.load(model_path(name), fuse=fuse) as model:
        for inputs in cases:
            assert_agree(model.run(inputs), reference.run(None, inputs))


def test_minilm_at_many_sizes_from_one_load(runtime):
    sizes = [(1, 1), (1, 16), (8, 7), (1, 128), (8, 64), (1, 37), (1, 512), (1, 16)]
    assert_matches_reference(runtime, "minilm", [sentences(*size) for size in sizes])


@pytest.mark.parametrize("name", ["resnet18", "resnet50", "mobilenetv2"])
def test_image_classifier(runtime, name):
    assert_matches_reference(runtime, name, [images(1), images(3)])


@pytest.mark.parametrize("name", TWO_SIZES)
def test_unfused(runtime, name):
    assert_matches_reference(runtime, name, TWO_SIZES[name](), fuse=False)


@pytest.mark.parametrize(
    ("name", "method", "least"),
    [("minilm", "attention", 6), ("distilgpt2", "attention", 6), ("mobilenetv2", "chain", 10)],
)
def test_launches_are_merged(troupe, name, method, least):
    plan = json.loads(troupe("inspect", model_path(name), "--workers", "2", "--json").stdout)
    assert [launch["method"] for launch in plan["launches"]].count(method) >= least


def follow_speech(run, chunks):
    state, probabilities = chunks[0]["state"], []
    for chunk in chunks:
        probability, state = run(chunk | {"state": state})
        probabilities.append(probability)
    return [np.concatenate(probabilities), state]


def test_silero_vad_carries_its_state_over_1000_chunks_at_both_rates(runtime):
    reference = reference_session(model_path("silero_vad"))
    with runtime.load(model_path("silero_vad")) as model:
        for rate in (16000, 8000):
            chunks = speech_chunks(rate, 1000)
            expected = follow_speech(lambda inputs: reference.run(None, inputs), chunks)
            assert expected[0].min() < 0.1 and expected[0].max() > 0.9, "the signal must vary"
            assert_agree(follow_speech(model.run, chunks), expected)


def decode_greedily(run, count):
    tokens, fresh, cache = [], PROMPT, decoder_cache(0)
    for _ in range(count):
        logits, *cache = run(decoder_step(fresh, cache))
        fresh = [int(logits[0, -1].argmax())]
        tokens += fresh
    return tokens, [logits, *cache]


def test_distilgpt2_decodes_the_same_50_tokens(runtime):
    reference = reference_session(model_path("distilgpt2"))
    expected_tokens, expected = decode_greedily(lambda inputs: reference.run(None, inputs), 50)
    with runtime.load(model_path("distilgpt2")) as model:
        tokens, outputs = decode_greedily(model.run, 50)
    assert len(set(expected_tokens)) > 10, "the text must vary"
    assert tokens == expected_tokens
    assert_agree(outputs, expected)


@pytest.mark.parametrize("name", TWO_SIZES)
def test_any_number_of_workers_gives_the_same_bits(name):
    results = []
    for workers in (1, 3):
        with Runtime(workers) as runtime, runtime.load(model_path(name)) as model:
            results.append([out.tobytes() for case in TWO_SIZES[name]() for out in model.run(case)])
    assert results[0] == results[1]


@pytest.mark.parametrize(("name", "most"), [("minilm", 70), ("silero_vad", 15)])
def test_fusion_leaves_few_launches(troupe, name, most):
    assert 0 < json.loads(troupe("inspect", model_path(name), "--json").stdout)["kernels"] <= most


@pytest.mark.parametrize("name", TWO_SIZES)
def test_the_arena_is_close_to_what_is_alive(troupe, tmp_path, name):
    arguments = []
    for index, (port, array) in enumerate(TWO_SIZES[name]()[1].items()):
        np.save(tmp_path / f"{index}.npy", array)
        arguments += ["-i", f"{port}={tmp_path / f'{index}.npy'}"]
    plan = json.loads(troupe("inspect", model_path(name), *arguments, "--json").stdout)
    assert 0 < plan["live_bytes"] <= plan["arena_bytes"] <= 1.15 * plan["live_bytes"]


class CountingAllocator:
    """A trp_allocator over the C library's."""

    def __init__(self):
        self.calls, self.live = [], set()
        self.libc = ctypes.CDLL(None)
        self.libc.memalign.restype = c_void_p
        self.functions = (
            CFUNCTYPE(c_void_p, c_void_p, c_size_t, c_size_t)(self.allocate),
            CFUNCTYPE(None, c_void_p, c_void_p)(self.release),
        )
        self.table = (c_void_p * 3)(*(ctypes.cast(f, c_void_p) for f in self.functions))

    def allocate(self, _, size, alignment):
        memory = self.libc.memalign(c_size_t(alignment), c_size_t(size))
        self.calls.append(size)
        self.live.add(memory)
        return memory

    def release(self, _, memory):
        self.live.discard(memory)
        self.libc.free(c_void_p(memory))


@pytest.mark.parametrize("name", TWO_SIZES)
def test_a_run_at_sizes_seen_before_allocates_nothing(name):
    allocator = CountingAllocator()
    with (
        Runtime(2, ctypes.addressof(allocator.table)) as runtime,
        runtime.load(model_path(name)) as model,
        ExitStack() as stack,
    ):
        calls = [stack.enter_context(Call(model, inputs)) for inputs in TWO_SIZES[name]()]
        for call in calls:
            call.run()
        assert allocator.calls, "the hook must be in use"
        allocator.calls.clear()
        for call in calls * 3:
            call.run()
        # The package wraps each input in a tensor, which is one allocation.
        assert len(allocator.calls) == 3 * sum(len(call.inputs) for call in calls)
    assert not allocator.live
