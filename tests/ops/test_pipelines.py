"""Models from scikit-learn, LightGBM and XGBoost, as their exporters write them by default, give
the predictions of the library that trained them."""

import json

import numpy as np
import onnxmltools
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn import (
    calibration,
    cluster,
    compose,
    decomposition,
    ensemble,
    feature_selection,
    impute,
    linear_model,
    multiclass,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.base import is_classifier
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier, XGBRegressor

from tests.models.reference import assert_agree, reference_session
from tests.models.troupe import Runtime

pytestmark = pytest.mark.filterwarnings("ignore")

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((500, 6)).astype(np.float32)
X[:, 5] = RANDOM.integers(0, 12, len(X))
REAL = X[:, 0] * X[:, 1] + X[:, 2] + np.isin(X[:, 5], (1, 4, 9)) * 2
TARGETS = {
    "real": REAL,
    "pair": np.stack([REAL, X[:, 3]], 1),
    "binary": (REAL > 0.5).astype(np.int64),
    "three": np.digitize(REAL, (-0.5, 1.5)),
    "spaced": np.digitize(REAL, (-1, 0.3, 2)) * 10 - 5,
    "words": np.array(["low", "mittelgroß", "高"])[np.digitize(REAL, (-0.5, 1.5))],
}
HOLES = np.where(RANDOM.random(X.shape) < 0.15, np.float32("nan"), X)
TRAINED = 300
FEW = {"n_estimators": 11, "random_state": 0}
BOOSTED = {"n_estimators": 12, "n_jobs": 1}
LIGHT = {**BOOSTED, "verbose": -1, "min_child_samples": 3}
CATEGORIES = {**LIGHT, "min_data_per_group": 2, "cat_smooth": 1}


def mixed(encoder):
    return compose.make_column_transformer(
        (preprocessing.StandardScaler(), [0, 1, 2]), (encoder, [5]), sparse_threshold=0
    )


def svc(**options):
    return svm.SVC(random_state=0, **options)


CASES = {
    "tree": (tree.DecisionTreeClassifier(random_state=0), X, "spaced"),
    "tree of one leaf": (tree.DecisionTreeRegressor(min_samples_split=999), X, "real"),
    "tree, double": (tree.DecisionTreeRegressor(random_state=0), np.float64(X), "real"),
    "forest, binary": (ensemble.RandomForestClassifier(**FEW), X, "binary"),
    "forest, words": (ensemble.RandomForestClassifier(**FEW, max_depth=5), X, "words"),
    "forest, two targets": (ensemble.ExtraTreesRegressor(**FEW), X, "pair"),
    "boosting, binary": (ensemble.GradientBoostingClassifier(**FEW), X, "binary"),
    "boosting, classes": (ensemble.GradientBoostingClassifier(**FEW), X, "spaced"),
    "boosting, real": (ensemble.GradientBoostingRegressor(**FEW), X, "real"),
    "histograms": (ensemble.HistGradientBoostingClassifier(max_iter=9), HOLES, "binary"),
    "adaboost": (ensemble.AdaBoostClassifier(**FEW), X, "three"),
    "isolation": (ensemble.IsolationForest(n_estimators=3, random_state=0), X, "real"),
    "logistic, binary": (linear_model.LogisticRegression(), X, "binary"),
    "logistic, words": (linear_model.LogisticRegression(), X, "words"),
    "ridge": (linear_model.Ridge(), X, "pair"),
    "linear svc": (svm.LinearSVC(), X, "three"),
    "svc, binary": (svc(), X, "binary"),
    "svc, polynomial": (svc(kernel="poly", coef0=1), X, "spaced"),
    "svc, binary probabilities": (svc(probability=True), X, "binary"),
    "svc, probabilities": (svc(probability=True), X, "spaced"),
    "svr": (svm.SVR(), X, "real"),
    "svr, sigmoid": (svm.SVR(kernel="sigmoid", gamma=0.01), X, "real"),
    "one class": (svm.OneClassSVM(), X, "real"),
    "bayes, words": (naive_bayes.GaussianNB(), X, "words"),
    "neighbours": (neighbors.KNeighborsClassifier(), X, "binary"),
    "perceptron": (neural_network.MLPClassifier(8, max_iter=20, random_state=0), X, "words"),
    "k-means": (cluster.KMeans(3, random_state=0), X, "real"),
    "one against the rest": (
        multiclass.OneVsRestClassifier(linear_model.LogisticRegression()),
        X,
        "three",
    ),
    "calibrated": (calibration.CalibratedClassifierCV(svm.LinearSVC(), cv=2), X, "three"),
    "imputed and scaled": (
        make_pipeline(
            impute.SimpleImputer(),
            preprocessing.RobustScaler(),
            preprocessing.Normalizer("max"),
            decomposition.PCA(4),
            linear_model.LogisticRegression(),
        ),
        HOLES,
        "three",
    ),
    "selected": (
        make_pipeline(
            preprocessing.MinMaxScaler(),
            preprocessing.PolynomialFeatures(),
            feature_selection.SelectKBest(feature_selection.f_regression, k=9),
            preprocessing.Normalizer(),
            linear_model.LinearRegression(),
        ),
        X,
        "real",
    ),
    "one-hot": (
        make_pipeline(mixed(preprocessing.OneHotEncoder()), linear_model.LogisticRegression()),
        X,
        "three",
    ),
    "ordinal": (
        make_pipeline(mixed(preprocessing.OrdinalEncoder()), linear_model.Ridge()),
        X,
        "real",
    ),
    "lightgbm, binary": (LGBMClassifier(**LIGHT), HOLES, "binary"),
    "lightgbm, words": (LGBMClassifier(**LIGHT), X, "words"),
    "lightgbm, categories": (LGBMRegressor(**CATEGORIES), X, "real"),
    "xgboost, binary": (XGBClassifier(**BOOSTED), HOLES, "binary"),
    "xgboost, classes": (XGBClassifier(**BOOSTED), HOLES, "three"),
    "xgboost, real": (XGBRegressor(**BOOSTED), HOLES, "real"),
}


def export(estimator, x):
    types = [("X", FloatTensorType([None, x.shape[1]]))]
    if isinstance(estimator, LGBMClassifier | LGBMRegressor):
        return onnxmltools.convert_lightgbm(estimator, initial_types=types)
    if isinstance(estimator, XGBClassifier | XGBRegressor):
        return onnxmltools.convert_xgboost(estimator, initial_types=types)
    is_isolation = isinstance(estimator, ensemble.IsolationForest)  # Its exporter asks for this.
    return to_onnx(
        estimator, x[:1], target_opset={"": 18, "ai.onnx.ml": 3} if is_isolation else None
    )


def as_tensor(output, labels):
    """One of ONNX Runtime's outputs, in the form that troupe gives it."""
    if isinstance(output, list):
        rows = [{str(label): score for label, score in row.items()} for row in output]
        return np.float32([[row[label] for label in labels] for row in rows])
    return output


@pytest.mark.parametrize("name", CASES)
def test_predictions(runtime, troupe, tmp_path, name):
    estimator, x, target = CASES[name]
    options = {"categorical_feature": [5]} if "categories" in name else {}
    estimator.fit(x[:TRAINED], TARGETS[target][:TRAINED], **options)
    path, rows = tmp_path / "model.onnx", x[TRAINED:]
    path.write_bytes(export(estimator, x).SerializeToString())
    with runtime.load(path) as model:
        outputs = model.run({"X": rows})
    ports = json.loads(troupe("inspect", path, "--json").stdout)["outputs"]
    labels = [port.get("labels") for port in ports]

    expected = estimator.predict(rows)
    predicted = outputs[0]
    if expected.dtype.kind == "f":
        assert_agree([predicted.reshape(expected.shape)], [expected.astype(predicted.dtype)])
    else:
        np.testing.assert_array_equal(predicted.ravel(), expected)
    if is_classifier(estimator) and hasattr(estimator, "predict_proba"):
        assert_agree(outputs[1:], [np.float32(estimator.predict_proba(rows))])
        assert labels[1] in (None, [str(label) for label in estimator.classes_])

    # ONNX Runtime's Normalizer divides by the largest value, not the largest magnitude.
    if name != "imputed and scaled" and x.dtype == np.float32:
        theirs = reference_session(path).run(None, {"X": rows})
        assert_agree(outputs, [as_tensor(*pair) for pair in zip(theirs, labels, strict=True)])


@pytest.mark.parametrize("name", ["histograms", "xgboost, binary", "xgboost, classes"])
def test_infinite_and_missing_features(runtime, name):
    estimator, x, target = CASES[name]
    estimator.fit(x, TARGETS[target])
    edges = np.float32([np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, 3e38])
    rows = np.where(np.isnan(HOLES), np.resize(edges, X.shape), X)
    with runtime.load(export(estimator, x).SerializeToString()) as model:
        assert_agree(model.run({"X": rows})[1:], [np.float32(estimator.predict_proba(rows))])


def test_trees_round_integers_as_scikit_learn_does(runtime):
    rows = 2**24 + np.arange(16)[:, None]
    estimator = tree.DecisionTreeRegressor(random_state=0).fit(rows[::4], np.arange(4))
    with runtime.load(export(estimator, rows).SerializeToString()) as model:
        np.testing.assert_array_equal(model.run({"X": rows})[0].ravel(), estimator.predict(rows))


@pytest.mark.parametrize("depth", [3, 6, None])
def test_a_row_has_the_same_bits_in_any_batch_and_with_any_workers(depth):
    forest = ensemble.RandomForestRegressor(40, max_depth=depth, random_state=0).fit(X, REAL)
    model = export(forest, X).SerializeToString()
    results = []
    for workers, batch in ((1, 500), (3, 500), (2, 100), (2, 37), (2, 9), (1, 3), (1, 1)):
        with Runtime(workers) as runtime, runtime.load(model) as loaded:
            parts = [loaded.run({"X": HOLES[at : at + batch]})[0] for at in range(0, 500, batch)]
            assert loaded.run({"X": X[:0]})[0].shape == (0, 1)
        results.append(np.concatenate(parts).tobytes())
    assert len(set(results)) == 1
