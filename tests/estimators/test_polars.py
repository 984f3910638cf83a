"""A Polars frame must give the results of the equal pandas frame."""

from datetime import date
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import SelectKBest
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from jaxswarm import SVC, DiagnosisWarning, SwarmSVC, SwarmSVR, fit_batch, load, nested_score
from jaxswarm.preprocessing.table import TableEncoder

ONE_CANDIDATE = {"C": [4.0], "gamma": [0.1]}
TEXT = st.sampled_from(["a", "b", "é", "NA", ""])
CELLS_BY_DTYPE = {
    pl.Float32: st.sampled_from([0.5, -2.0, float("nan")]),
    pl.Int64: st.integers(-9, 9),
    pl.UInt8: st.integers(0, 255),
    pl.Boolean: st.booleans(),
    pl.Decimal(5, 2): st.sampled_from([Decimal("1.25"), Decimal("-3.00")]),
    pl.String: TEXT,
    pl.Categorical: TEXT,
    pl.Enum(["é", "b", "a", "NA", "", "unused"]): TEXT,
    pl.Binary: st.sampled_from([b"a", b"b"]),
    pl.Null: st.none(),
}


@pytest.fixture(scope="module")
def wine_polars(wine_dataframe):
    table = pl.from_pandas(wine_dataframe).drop("sample_id")
    table = table.cast({"region": pl.Categorical, "oak": pl.Enum(["yes", "none"])})
    table = pl.concat([table[:160], table[:18]])  # copies
    return table.drop("grape"), table["grape"], pl.Series([f"g{i % 20}" for i in range(178)])


@settings(max_examples=10)
@given(st.data())
def test_every_dtype_is_encoded_as_after_polars_own_conversion(data):
    table = pl.DataFrame(
        pl.Series(f"c{i}", data.draw(st.lists(cells | st.none(), min_size=4, max_size=4)), dtype)
        for i, (dtype, cells) in enumerate(CELLS_BY_DTYPE.items())
    )
    actual, expected = TableEncoder().fit(table[:3]), TableEncoder().fit(table[:3].to_pandas())
    assert actual.categories_ == expected.categories_
    assert_array_equal(actual.transform(table), expected.transform(table.to_pandas()))


def test_fit_and_predict_with_series(wine_polars):
    X, y, groups = wine_polars
    options = {"search": ONE_CANDIDATE, "calibrate": True}
    weights = pl.Series(np.arange(len(y)) % 7)
    actual = SwarmSVC(**options).fit(X, y, groups=groups, sample_weight=weights)
    X_pandas, y_pandas, groups, weights = (value.to_pandas() for value in (X, y, groups, weights))
    expected = SwarmSVC(**options).fit(X_pandas, y_pandas, groups=groups, sample_weight=weights)
    assert actual.feature_names_in_.tolist() == X.columns
    assert (actual.best_score_, actual.n_copies_) == (expected.best_score_, expected.n_copies_)
    assert_array_equal(actual.predict_proba(X), expected.predict_proba(X_pandas))
    assert_array_equal(actual.predict(X_pandas), expected.predict(X))
    assert actual.score(X, y) == expected.score(X_pandas, y_pandas)
    with pytest.raises(ValueError, match="feature names"):
        actual.predict(X.select(reversed(X.columns)))


def test_nested_score(wine_polars):
    X, y, groups = wine_polars
    model, y = SwarmSVC(search=ONE_CANDIDATE, scoring="f1_macro"), y.cast(pl.Categorical)
    actual = nested_score(model, X, y, groups=groups, cv=2)
    expected = nested_score(model, X.to_pandas(), y.to_pandas(), groups=groups.to_pandas(), cv=2)
    assert actual.n_copies == expected.n_copies == 18
    assert_array_equal(actual.decisions, expected.decisions)


def test_a_preprocessor_gets_the_polars_frame(wine_polars):
    X, y, _ = wine_polars
    select_columns = FunctionTransformer(lambda table: table.select(pl.col("ash") * 2, "region"))
    for preprocessor, feature_count in [
        (select_columns, 5),
        (make_column_transformer((OneHotEncoder(), ["oak"]), ("passthrough", ["flavanoids"])), 3),
        (SelectKBest(k=4), 4),
    ]:
        model = SwarmSVC(search=ONE_CANDIDATE, preprocessor=preprocessor).fit(X, y)
        assert model.best_estimator_[-1].n_features_in_ == feature_count
        assert model.score(X, y) > 0.7


def test_importances_shuffle_the_columns_that_a_preprocessor_gets(wine_polars):
    X, y = wine_polars[0].select("flavanoids", "region"), wine_polars[1]
    model = SwarmSVC(search=ONE_CANDIDATE, preprocessor=FunctionTransformer())
    expected = model.fit(X.to_pandas(), y).feature_importances_
    assert expected.min() > 0
    assert_array_equal(model.fit(X, y).feature_importances_, expected)


def test_fit_batch_takes_a_target_from_each_column(wine_polars):
    X, targets = (
        wine_polars[0].drop("alcohol", "flavanoids"),
        wine_polars[0]["alcohol", "flavanoids"],
    )
    model = SwarmSVR(search=ONE_CANDIDATE | {"epsilon": [0.1]})
    actual = fit_batch(model, X, targets)[1].predict(X)
    assert_array_equal(
        actual, model.fit(X.to_pandas(), targets["flavanoids"].to_pandas()).predict(X)
    )


def test_a_model_from_the_command_selects_its_columns(run, wine_dataframe):
    wine_dataframe.to_csv("wine.csv", index=False)
    options = "--target", "grape", "--missing", "-999", "--C", "4", "--gamma", "0.1"
    run("tune", "wine.csv", *options, "-o", "m.npz")
    model = load("m.npz")
    assert_array_equal(model.predict(pl.read_csv("wine.csv")), model.predict(wine_dataframe))


def test_conversions_that_need_pyarrow_are_not_called(wine_polars, monkeypatch):
    expected = TableEncoder().fit_transform(wine_polars[0].to_pandas())
    monkeypatch.setattr(pl.Series, "to_arrow", None)
    monkeypatch.setattr(pl.DataFrame, "to_pandas", None)
    assert_array_equal(TableEncoder().fit_transform(wine_polars[0]), expected)


def test_dates_as_text_are_left_out(wine_polars):
    with pytest.warns(DiagnosisWarning, match="'day' holds dates"):
        encoder = TableEncoder().fit(wine_polars[0].with_columns(day=pl.lit("2024-01-31")))
    assert encoder.widths[-1] == 0


@pytest.mark.usefixtures("solver_disabled")
def test_invalid_input_names_its_cause(wine_polars):
    X, y, groups = wine_polars
    with pytest.raises(ValueError, match="'day' has dtype datetime64"):
        SwarmSVC().fit(X.with_columns(day=date(2024, 1, 31)), y)
    with pytest.raises(ValueError, match=r"X\.collect\(\)"):
        SwarmSVC().fit(X.lazy(), y)
    with pytest.raises(ValueError, match="none missing"):
        SwarmSVC().fit(X, y.clone().scatter(3, None))
    with pytest.raises(ValueError, match="none missing"):
        SwarmSVC().fit(X, y, groups=groups.clone().scatter(3, None))
    with pytest.raises(ValueError, match="must be finite"):
        SVC().fit(X.select("ash"), y)
