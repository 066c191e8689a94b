"""SmolLM2-135M in 4 bits: prompts, next tokens and memory, beside GenAI and llama.cpp.

All are called from Python, and choose each token by NumPy's argmax of the logits.
"""

import statistics
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import numpy as np

from tests.bench import chat_engines as engines
from tests.bench.contestant import Contestant, status_bytes
from tests.bench.harness import WORKERS, Bench, Row, cost_row
from tests.models.inputs import chat_tokens
from tests.models.troupe import Array
from tests.models.zoo import chat_model_path

OURS: dict[type[engines.Generator], str] = {
    engines.Troupe: "",
    engines.TroupeLast: ", last logits",
    engines.TroupeFast: ", last logits, fast",
}
PEERS: list[type[engines.Generator]] = [engines.GenAi, engines.LlamaCpp, engines.LlamaCppFlash]
NEW_TOKENS, CONVERSATIONS = 48, 8


class Figures(NamedTuple):
    prompt_ms: float
    token_ms: float


def converse(engine: engines.Generator, prompt: list[int]) -> Figures:
    engine.restart()
    times, fresh = [], prompt
    for _ in range(1 + NEW_TOKENS):
        start = time.perf_counter()
        fresh = [int(engine.feed(fresh).argmax())]
        times.append((time.perf_counter() - start) * 1e3)
    return Figures(times[0], statistics.median(times[1:]))


def start(engine: engines.Generator, prompt: list[int]) -> tuple[Array, float]:
    """The logits after the prompt, and the peak megabytes of loading and of a conversation."""
    resident = status_bytes("VmRSS")
    engine.load(len(prompt) + NEW_TOKENS + 1)
    engine.restart()
    logits = engine.feed(prompt)
    converse(engine, prompt)
    return logits, (status_bytes("VmHWM") - resident) / 1e6


def report(bench: Bench, name: str, figures: Mapping[Contestant, float], unit: str) -> None:
    peers = {who.name: figure for who, figure in figures.items() if who.engine in PEERS}
    for who, figure in figures.items():
        if who.engine in OURS:
            bench.report(cost_row(name + OURS[who.engine], figure, peers, unit))


def check_agreement(all_logits: Iterable[Array]) -> None:
    """The two files round their weights differently, so this only shows that the model is one."""
    first, *others = all_logits
    for logits in others:
        assert np.corrcoef(first, logits)[0, 1] > 0.8, "the engines disagree"


def compare(bench: Bench, length: int) -> None:
    prompt = chat_tokens(length)
    with ExitStack() as stack:
        everyone = [stack.enter_context(Contestant(kind, WORKERS)) for kind in (*OURS, *PEERS)]
        starts = {who: who.ask(partial(start, prompt=prompt)) for who in everyone}
        check_agreement(logits for logits, _ in starts.values())
        rounds: dict[Contestant, list[Figures]] = {who: [] for who in everyone}
        for _ in range(bench.rounds):
            for who in everyone:
                rounds[who].append(who.ask(partial(converse, prompt=prompt)))
    for field, name in enumerate((f"Prompt of {length:,} tokens", f"Next token after {length:,}")):
        medians = {who: statistics.median(one[field] for one in rounds[who]) for who in everyone}
        report(bench, name, medians, "ms")
    report(bench, f"Peak memory after {length:,}", {w: s[1] for w, s in starts.items()}, "MB")


def tokens_a_second(engine: engines.Troupe, prompts: list[list[int]]) -> float:
    return len(prompts) * NEW_TOKENS / engine.converse_at_once(prompts, NEW_TOKENS)


def compare_conversations(bench: Bench, name: str) -> None:
    prompts = [chat_tokens(165 + 10 * n) for n in range(CONVERSATIONS)]
    together, alone = [], []
    with Contestant(engines.TroupeLast, WORKERS) as ours:
        ours.ask(partial(start, prompt=prompts[0]))
        for _ in range(bench.rounds):
            together.append(ours.ask(partial(tokens_a_second, prompts=prompts)))
            alone.append(1e3 / ours.ask(partial(converse, prompt=chat_tokens(200))).token_ms)
    many, one = statistics.median(together), statistics.median(alone)
    bench.report(Row(name, many, one, "troupe, one conversation", "tokens/s", many / one))


def run(bench: Bench) -> None:
    chat_model_path("int4"), engines.gguf_path()  # Made here, so that no engine's memory counts it.
    for length in (200, 2000):
        if bench.wants(f"Prompt, next token and peak memory at {length:,} tokens"):
            compare(bench, length)
    if bench.wants(name := "Eight conversations"):
        compare_conversations(bench, name)
