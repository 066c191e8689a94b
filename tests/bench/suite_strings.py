"""scikit-learn's pipelines over strings, as exported, without the maps of a ZipMap."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from tests.bench.harness import Bench
from tests.models.troupe import Array

ROWS, TRAINED = 10_000, 1000
RANDOM = np.random.default_rng(0)
CLASSES = RANDOM.integers(0, 3, TRAINED)
WORDS = np.array(["".join(RANDOM.choice(list("Tabcdefghijk"), 3 + i % 7)) for i in range(5000)])
Exported = tuple[onnx.ModelProto, dict[str, Array]]


def export(features: Any, x: Array, types: list[tuple[str, Any]]) -> onnx.ModelProto:
    pipeline = make_pipeline(features, LogisticRegression()).fit(x[:TRAINED], CLASSES)
    # ONNX Runtime's default locale is seldom installed.
    options = {LogisticRegression: {"zipmap": False}, TfidfVectorizer: {"locale": "C.UTF-8"}}
    model: onnx.ModelProto = to_onnx(pipeline, initial_types=types, options=options)
    return model


def columns() -> Exported:
    """Six numbers with holes, and six categories of 4 to 60 strings."""
    numbers = np.where(RANDOM.random((ROWS, 6)) < 0.1, np.nan, RANDOM.normal(size=(ROWS, 6)))
    words = np.stack([RANDOM.choice(WORDS[:n], ROWS) for n in (4, 4, 10, 10, 30, 60)], 1)
    inputs = {"numbers": numbers.astype(np.float32), "words": words.astype(object)}
    features = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), list(range(6))),
        (OneHotEncoder(handle_unknown="ignore"), list(range(6, 12))),
    )
    types = [("numbers", FloatTensorType([None, 6])), ("words", StringTensorType([None, 6]))]
    return export(features, np.hstack(list(inputs.values())), types), inputs


def documents() -> Exported:
    """Of 10 to 90 words by Zipf's law, with 3,000 words and pairs of them as features."""
    odds = 1 / np.arange(1, len(WORDS) + 1)
    lengths = RANDOM.integers(10, 90, ROWS)
    words = np.split(
        RANDOM.choice(WORDS, lengths.sum(), p=odds / odds.sum()), lengths.cumsum()[:-1]
    )
    texts = np.array([" ".join(each) for each in words], object)
    features = TfidfVectorizer(ngram_range=(1, 2), max_features=3000)
    return export(features, texts, [("X", StringTensorType([None]))]), {"X": texts}


MODELS: dict[str, Callable[[], Exported]] = {"mixed columns": columns, "TF-IDF": documents}


def run(bench: Bench) -> None:
    for name, train in MODELS.items():
        exported = functools.cache(train)
        for count in (1, ROWS):
            title = f"{name}, {count:,} row{'s' * (count > 1)}"
            if bench.wants(title):
                model, inputs = exported()
                bench.compare(title, model, {key: x[:count] for key, x in inputs.items()})
