"""Forests and boosted trees, as their exporters write them, without the maps of a ZipMap."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnxmltools
from lightgbm import LGBMClassifier, LGBMRegressor
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier
from xgboost import XGBRegressor

from tests.bench.harness import Bench

FEATURES = 30
TYPES = [("X", FloatTensorType([None, FEATURES]))]
RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((3000, FEATURES), np.float32)
Y = np.sin(X @ RANDOM.standard_normal((FEATURES, 4)) / 4).sum(1) + X[:, 0] * X[:, 1]
CLASSES = np.digitize(Y, (-0.7, 0.7))


def forest() -> Any:
    trained = RandomForestClassifier(random_state=0).fit(X, CLASSES)
    return to_onnx(trained, X[:1], options={"zipmap": False})


def boosting() -> Any:
    return to_onnx(GradientBoostingRegressor(max_features=5, random_state=0).fit(X, Y), X[:1])


def lightgbm(trained: Any) -> Any:
    model = onnxmltools.convert_lightgbm(trained, initial_types=TYPES, zipmap=False)
    # The exporter declares one label whatever the rows, and ONNX Runtime holds bound outputs to it.
    model.graph.output[0].type.tensor_type.shape.dim[0].Clear()
    return model


def xgboost() -> Any:
    return onnxmltools.convert_xgboost(XGBRegressor(n_jobs=1).fit(X, Y), initial_types=TYPES)


MODELS: dict[str, Callable[[], onnx.ModelProto]] = {
    "random forest, 100 deep trees": forest,
    "scikit-learn boosting, 100 trees": boosting,
    "XGBoost, 100 trees": xgboost,
    "LightGBM, 3 x 100 trees": lambda: lightgbm(
        LGBMClassifier(verbose=-1, n_jobs=1).fit(X, CLASSES)
    ),
    "LightGBM, 1,000 trees": lambda: lightgbm(
        LGBMRegressor(n_estimators=1000, verbose=-1, n_jobs=1).fit(X, Y)
    ),
}


def run(bench: Bench) -> None:
    rows = np.random.default_rng(1).standard_normal((10_000, FEATURES), np.float32)
    for name, train in MODELS.items():
        model = functools.cache(train)
        for count in (1, 100, 10_000):
            title = f"{name}, {count:,} row{'s' * (count > 1)}"
            if bench.wants(title):
                bench.compare(title, model(), {"X": rows[:count]})
        if bench.wants(f"{name}, load to first result") or bench.wants(f"{name}, peak memory"):
            bench.compare_start(name, model(), {"X": rows})
