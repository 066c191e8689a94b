"""Pipelines over strings, as their exporters write them by default, give the predictions of the
library that trained them."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from onnxmltools.convert.lightgbm.operator_converters.LightGbm import convert_lightgbm
from onnxmltools.convert.xgboost.operator_converters.XGBoost import convert_xgboost
from skl2onnx import to_onnx, update_registered_converter
from skl2onnx.common import data_types, shape_calculator
from sklearn import ensemble, linear_model, naive_bayes, neural_network, preprocessing, svm, tree
from sklearn.compose import make_column_transformer
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction import DictVectorizer, FeatureHasher
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline, make_union
from xgboost import XGBClassifier

from tests.models.reference import assert_agree

pytestmark = pytest.mark.filterwarnings("ignore")

for estimator, converter in ((LGBMClassifier, convert_lightgbm), (XGBClassifier, convert_xgboost)):
    update_registered_converter(
        estimator,
        estimator.__name__,
        shape_calculator.calculate_linear_classifier_output_shapes,
        converter,
        options={"nocl": [True, False], "zipmap": [True, False, "columns"]},
    )

ROWS, TRAINED = 260, 200
RANDOM = np.random.default_rng(0)
TOPIC = RANDOM.integers(0, 3, ROWS)
WORDS = np.array([f"{stem}{end}" for stem in ("Sun", "rain", "SNOW", "the") for end in "abcdefg_1"])
DOCUMENTS = np.array(
    [
        RANDOM.choice([" ", ", ", "! "]).join(
            RANDOM.choice(WORDS[9 * topic :], RANDOM.integers(12))
        )
        for topic in TOPIC
    ],
    object,
)
CITIES = np.array(["Köln", "東京", "New York", "Lima", "São Paulo"], object)
TABLE = pd.DataFrame(
    {
        "age": np.float32(np.where(RANDOM.random(ROWS) < 0.2, np.nan, RANDOM.normal(TOPIC, 1))),
        "fare": np.float32(RANDOM.exponential(1 + TOPIC)),
        "city": CITIES[(TOPIC + RANDOM.integers(0, 3, ROWS)) % 5],
        "plan": RANDOM.choice(np.array(["free", "paid", ""], object), ROWS),
        "note": DOCUMENTS,
    }
).astype(dict.fromkeys(["city", "plan", "note"], object))
TABLE.loc[TRAINED + 1, "city"] = "never seen"
RECORDS = np.array(
    [
        {row.city: row.fare, "topic": float(t)}
        for row, t in zip(TABLE.itertuples(), TOPIC, strict=True)
    ]
)
TARGETS = {
    "words": np.array(["sunny", "wet", "verschneit ❄"])[TOPIC],
    "three": TOPIC,
    "binary": np.where(TOPIC > 0, "yes", "no"),
    "real": TOPIC + TABLE.fare.to_numpy(),
}


def columns(encoder, *more):
    numbers = make_pipeline(SimpleImputer(strategy="median"), preprocessing.StandardScaler())
    return make_column_transformer(
        (numbers, ["age", "fare"]), (encoder, ["city", "plan"]), *more, sparse_threshold=0
    )


def one_hot(**options):
    return preprocessing.OneHotEncoder(handle_unknown="ignore", **options)


def ordinal():
    return preprocessing.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)


def logistic():
    return linear_model.LogisticRegression()


FEW = {"n_estimators": 8, "random_state": 0}
FILLED = make_pipeline(SimpleImputer(strategy="most_frequent", missing_values=""), one_hot())
CASES = {
    "one-hot, logistic": (TABLE, "words", columns(one_hot()), logistic()),
    "one-hot, forest": (TABLE, "words", columns(one_hot()), ensemble.RandomForestClassifier(**FEW)),
    "one-hot, dropped": (TABLE, "real", columns(one_hot(drop="first")), linear_model.Ridge()),
    "one-hot, svc": (TABLE, "binary", columns(one_hot()), svm.SVC()),
    "one-hot, perceptron": (
        TABLE,
        "words",
        columns(one_hot()),
        neural_network.MLPClassifier(8, max_iter=20, random_state=0),
    ),
    "one-hot, lightgbm": (
        TABLE,
        "words",
        columns(one_hot()),
        LGBMClassifier(**FEW, verbose=-1, n_jobs=1),
    ),
    "ordinal, xgboost": (TABLE, "three", columns(ordinal()), XGBClassifier(**FEW, n_jobs=1)),
    "ordinal, boosting": (
        TABLE,
        "binary",
        columns(ordinal()),
        ensemble.GradientBoostingClassifier(**FEW),
    ),
    "ordinal, tree": (TABLE, "real", columns(ordinal()), tree.DecisionTreeRegressor(max_depth=4)),
    "missing strings": (TABLE, "words", columns(FILLED), logistic()),
    "columns and text": (
        TABLE,
        "words",
        columns(one_hot(), (TfidfVectorizer(), "note")),
        logistic(),
    ),
    "tf-idf, logistic": (DOCUMENTS, "words", TfidfVectorizer(), logistic()),
    "tf-idf, pairs": (
        DOCUMENTS,
        "binary",
        TfidfVectorizer(ngram_range=(1, 2)),
        svm.SVC(kernel="linear"),
    ),
    "tf-idf, cased": (
        DOCUMENTS,
        "real",
        TfidfVectorizer(lowercase=False, norm="l1", min_df=3),
        linear_model.Ridge(),
    ),
    "tf-idf, stop words": (
        DOCUMENTS,
        "three",
        TfidfVectorizer(stop_words=["thea", "theb"]),
        linear_model.SGDClassifier(random_state=0),
    ),
    "tf-idf, reduced": (DOCUMENTS, "words", TfidfVectorizer(), TruncatedSVD(5), logistic()),
    "counts, bayes": (DOCUMENTS, "words", CountVectorizer(), naive_bayes.MultinomialNB()),
    "counts, triples": (
        DOCUMENTS,
        "words",
        CountVectorizer(ngram_range=(1, 3), binary=True),
        ensemble.ExtraTreesClassifier(**FEW),
    ),
    "counts, transformed": (DOCUMENTS, "binary", CountVectorizer(), TfidfTransformer(), logistic()),
    "words and characters": (
        DOCUMENTS,
        "three",
        make_union(TfidfVectorizer(), TfidfVectorizer(analyzer="char")),
        logistic(),
    ),
    "hashed": (
        TABLE[["city", "note"]].to_numpy(),
        "real",
        FeatureHasher(16, input_type="string", dtype=np.float32),
        linear_model.Ridge(),
    ),
    "dictionaries": (RECORDS, "words", DictVectorizer(), logistic()),
}


def input_types(x):
    strings, floats = data_types.StringTensorType, data_types.FloatTensorType
    if x is TABLE:
        return [(name, (strings if x[name].dtype == object else floats)([None, 1])) for name in x]
    if x is RECORDS:
        return [("X", data_types.DictionaryType(strings([1]), floats([1])))]
    return [("X", strings([None, *x.shape[1:]]))]


def predict(model, x, rows):
    if x is TABLE:
        return model.run({name: rows[[name]].to_numpy() for name in x})
    if x is RECORDS:  # The operator takes one at a time.
        return [np.concatenate(y) for y in zip(*(model.run({"X": r}) for r in rows), strict=True)]
    return model.run({"X": rows})


@pytest.mark.parametrize("name", CASES)
def test_predictions(runtime, name):
    x, target, *steps = CASES[name]
    pipeline = make_pipeline(*steps).fit(x[:TRAINED], TARGETS[target][:TRAINED])
    # The converters of onnxmltools ask for this.
    opsets = {"": 18, "ai.onnx.ml": 3} if "gb" in name else None
    exported = to_onnx(pipeline, initial_types=input_types(x), target_opset=opsets)
    with runtime.load(exported.SerializeToString()) as model:
        for rows in (x[TRAINED:], x[-1:]):
            outputs, expected = predict(model, x, rows), pipeline.predict(rows)
            if target == "real":
                assert_agree([np.float32(outputs[0].ravel())], [np.float32(expected)])
            else:
                assert outputs[0].tolist() == expected.tolist()
            if hasattr(pipeline, "predict_proba"):
                assert_agree(outputs[1:], [np.float32(pipeline.predict_proba(rows))])
