"""DataFrames with text and missing cells."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder

from jaxswarm import SwarmSVC
from jaxswarm.preprocessing.table import TableEncoder
from jaxswarm.runtime.errors import DiagnosisWarning, InputError

ROWS = st.lists(
    st.tuples(st.sampled_from("abcd"), st.floats(-9, 9) | st.just(np.nan)), min_size=1, max_size=12
)


@given(ROWS, ROWS)
def test_encoding_agrees_with_scikit_learn(training, test):
    training, test = (pd.DataFrame(rows, columns=["text", "number"]) for rows in (training, test))
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False).fit(training[["text"]])
    imputer = SimpleImputer(strategy="median", keep_empty_features=True).fit(training[["number"]])
    expected = np.hstack([one_hot.transform(test[["text"]]), imputer.transform(test[["number"]])])
    assert_allclose(TableEncoder().fit(training).transform(test), expected)


def test_missing_category_is_kept_if_seen_and_otherwise_imputed():
    table = pd.DataFrame({"a": ["x", "y", "y"], "b": ["p", None, "p"]})
    encoder = TableEncoder().fit(table)
    assert encoder.get_feature_names_out().tolist() == ["a=x", "a=y", "b=", "b=p"]
    assert encoder.transform(pd.DataFrame({"a": [None], "b": ["NA"]})).tolist() == [[0, 1, 1, 0]]


def test_categories_match_after_pandas_type_inference():
    original = pd.DataFrame(
        {"a": ["None", "Mild", "Mild"], "b": ["01", "02", "02"]}, dtype="category"
    )
    encoder = TableEncoder().fit(original)
    inferred = pd.DataFrame({"a": [np.nan, "Mild", "Mild"], "b": [1, 2, 2]})
    assert_array_equal(encoder.transform(inferred), encoder.transform(original))


def test_best_estimator_predicts_like_the_tuner(wine_dataframe):
    X, y = wine_dataframe.iloc[:, 1:-1], wine_dataframe["grape"]
    model = SwarmSVC().fit(X.astype({"oak": "category", "magnesium": "Int64"}), y)
    assert model.n_features_in_ == 10
    assert_array_equal(model.best_estimator_.decision_function(X), model.decision_function(X))
    with pytest.raises(ValueError, match="same order"):
        model.predict(X.iloc[:, ::-1])


@pytest.mark.usefixtures("solver_disabled")
@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([*range(29), "n.d."], "row 29 holds 'n.d.'"),
        ([f"name {i}" for i in range(30)], "identifier"),
        ([*range(29), np.inf], "infinite in row 29"),
        (pd.date_range("2020", periods=30), "Convert it to real numbers"),
    ],
)
def test_invalid_columns_are_rejected(cells, message):
    with pytest.raises(InputError, match=f"Column 'a'.*{message}"):
        SwarmSVC().fit(pd.DataFrame({"a": cells}), np.arange(30) % 2)


def test_category_dtype_is_trusted():
    table = pd.DataFrame({"a": ["NA", "EU", "?", None]}, dtype="category")
    encoder = TableEncoder().fit(table)
    assert encoder.get_feature_names_out().tolist() == ["a=", "a=?", "a=EU", "a=NA"]
    assert encoder.transform(table).argmax(axis=1).tolist() == [3, 2, 1, 0]


def test_dates_as_text_are_left_out_with_a_warning():
    table = pd.DataFrame({"day": ["2024-01-01", None, "2024-01-02"], "a": [1, 2, 3]})
    with pytest.warns(DiagnosisWarning, match="'day' holds dates, and is left out"):
        encoder = TableEncoder().fit(table)
    assert encoder.get_feature_names_out().tolist() == ["a"]
    assert encoder.transform(table).tolist() == [[1], [2], [3]]
