"""Seeded inputs for the models of the zoo."""

from itertools import cycle, islice
from pathlib import Path

import numpy as np

from tests.models.troupe import Array
from tests.models.zoo import chat_model_path

DISTILGPT2_CACHE = [f"past_key_values.{n}.{part}" for n in range(6) for part in ("key", "value")]


def images(batch: int) -> dict[str, Array]:
    return {"image": np.random.default_rng(batch).standard_normal((batch, 3, 224, 224), np.float32)}


def sentences(batch: int, length: int) -> dict[str, Array]:
    """For MiniLM. Every sentence but the first ends in some padding."""
    random = np.random.default_rng([batch, length])
    lengths = np.append(length, random.integers(1, length, batch - 1, endpoint=True))
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    return {
        "input_ids": random.integers(1000, 30000, (batch, length)) * mask,
        "attention_mask": mask,
        "token_type_ids": np.zeros_like(mask),
    }


def voice(rate: int, samples: int) -> Array:
    """Noise, with a vowel-like sound on a wandering pitch in every other second."""
    time = np.arange(samples) / rate
    pitch = 130 + 30 * np.sin(2 * np.pi * 1.3 * time)
    phase = 2 * np.pi * np.cumsum(pitch) / rate
    sound = np.zeros(samples)
    for harmonic in range(1, 24):
        for formant in (600 + 200 * np.sin(2 * np.pi * 3 * time), 1200, 2500):
            sound += np.sin(harmonic * phase) / (1 + ((harmonic * pitch - formant) / 90) ** 2)
    syllables = np.abs(np.sin(2 * np.pi * 2 * time)) * (time % 2 < 1)
    noise = np.random.default_rng(rate).standard_normal(samples)
    return np.asarray(0.1 * sound * syllables + 0.002 * noise, np.float32)


def speech_chunks(rate: int, count: int) -> list[dict[str, Array]]:
    """For Silero VAD: 32 ms each, after 4 ms of the chunk before, with a zero state."""
    step, context = rate * 32 // 1000, rate * 4 // 1000
    sound = voice(rate, context + count * step)
    return [
        {
            "input": sound[None, start : start + context + step],
            "state": np.zeros((2, 1, 128), np.float32),
            "sr": np.array(rate),
        }
        for start in range(0, count * step, step)
    ]


def decoder_step(tokens: list[int], cache: list[Array]) -> dict[str, Array]:
    """For distilgpt2: the next tokens, after those that the cache holds."""
    past = cache[0].shape[2]
    return {
        "input_ids": np.array([tokens]),
        "attention_mask": np.ones((1, past + len(tokens)), np.int64),
        "position_ids": np.arange(past, past + len(tokens))[None],
        **dict(zip(DISTILGPT2_CACHE, cache, strict=True)),
    }


def decoder_cache(length: int) -> list[Array]:
    random = np.random.default_rng(length)
    return [random.standard_normal((1, 12, length, 64), np.float32) for _ in DISTILGPT2_CACHE]


def chat_tokens(count: int) -> list[int]:
    """For SmolLM2: a page of text, repeated if need be."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(chat_model_path("int4").with_name("tokenizer.json")))
    page = tokenizer.encode(Path(__file__).with_name("page.txt").read_text()).ids
    return list(islice(cycle(page), count))


def chat_step(tokens: list[int], past: int) -> dict[str, Array]:
    return {
        "input_ids": np.array([tokens]),
        "attention_mask": np.ones((1, past + len(tokens)), np.int64),
    }
