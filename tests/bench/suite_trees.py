"""Forests and boosted trees, as their exporters write them, without the maps of a ZipMap.

Each run has other rows than the last, since a processor learns the branches of rows that repeat.
LightGBM's models are also timed against lleaves, which compiles them to machine code.
"""

import functools
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxmltools
from lightgbm import LGBMClassifier, LGBMRegressor
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier
from xgboost import XGBRegressor

from tests.bench.contestant import Contestant
from tests.bench.engines import Lleaves
from tests.bench.harness import WORKERS, Bench, contestants, make_task
from tests.models.reference import assert_agree
from tests.models.troupe import Array

FEATURES = 30
TYPES = [("X", FloatTensorType([None, FEATURES]))]
RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((3000, FEATURES), np.float32)
Y = np.sin(X @ RANDOM.standard_normal((FEATURES, 4)) / 4).sum(1) + X[:, 0] * X[:, 1]
CLASSES = np.digitize(Y, (-0.7, 0.7))


def forest(_: Path) -> Any:
    trained = RandomForestClassifier(random_state=0).fit(X, CLASSES)
    return to_onnx(trained, X[:1], options={"zipmap": False})


def boosting(_: Path) -> Any:
    return to_onnx(GradientBoostingRegressor(max_features=5, random_state=0).fit(X, Y), X[:1])


def lightgbm(trained: Any, source: Path) -> Any:
    trained.booster_.save_model(source)
    model = onnxmltools.convert_lightgbm(trained, initial_types=TYPES, zipmap=False)
    # The exporter declares one label whatever the rows, and ONNX Runtime holds bound outputs to it.
    model.graph.output[0].type.tensor_type.shape.dim[0].Clear()
    return model


def xgboost(_: Path) -> Any:
    return onnxmltools.convert_xgboost(XGBRegressor(n_jobs=1).fit(X, Y), initial_types=TYPES)


# Those that lleaves can compile also write their own format to the path.
MODELS: dict[str, Callable[[Path], onnx.ModelProto]] = {
    "random forest, 100 deep trees": forest,
    "scikit-learn boosting, 100 trees": boosting,
    "XGBoost, 100 trees": xgboost,
    "LightGBM, 3 x 100 trees": lambda source: lightgbm(
        LGBMClassifier(verbose=-1, n_jobs=1).fit(X, CLASSES), source
    ),
    "LightGBM, 1,000 trees": lambda source: lightgbm(
        LGBMRegressor(n_estimators=1000, verbose=-1, n_jobs=1).fit(X, Y), source
    ),
}


def compare(bench: Bench, title: str, model: onnx.ModelProto, source: Path, batches: Array) -> None:
    with ExitStack() as stack:
        task = stack.enter_context(make_task(model, {"X": batches[-1]}))
        task = replace(task, contents=[batch.tobytes() for batch in batches])
        started = stack.enter_context(contestants(title, task))
        ours, *peers = started
        compiled = []
        for threads in (1, WORKERS) if source.exists() else ():
            compiled.append(stack.enter_context(Contestant(Lleaves, threads)))
            first = compiled[-1].start(replace(task, model=source))
            assert_agree(started[ours].outputs[-1:], first.outputs, 1e-4)
        times = bench.time_in_turns([*started, *compiled])
    for name, rivals in (title, peers), (f"{title}, compiled", compiled):
        if rivals:
            bench.report_medians(name, {who.name: times[who] for who in (ours, *rivals)}, "us")


def run(bench: Bench) -> None:
    rows = np.random.default_rng(1).standard_normal((20_000, FEATURES), np.float32)
    for name, train in MODELS.items():
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder) / "model.txt"
            model = functools.cache(functools.partial(train, source))
            for count in (1, 100, 10_000):
                title = f"{name}, {count:,} row{'s' * (count > 1)}"
                if bench.wants(title):
                    compare(bench, title, model(), source, rows.reshape(-1, count, FEATURES))
            if bench.wants(f"{name}, load to first result") or bench.wants(f"{name}, peak memory"):
                bench.compare_start(name, model(), {"X": rows[:10_000]})
