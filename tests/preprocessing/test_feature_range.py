"""Columns far outside the training range are reported; in-distribution samples are not."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxswarm import SVC, SVR, DiagnosisWarning, SwarmSVC, load
from jaxswarm.evaluation.dataset import TaskType
from jaxswarm.model_selection.inputs import validate_targets
from jaxswarm.preprocessing.feature_range import find_far_columns, measure_feature_range

DISTRIBUTIONS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "lognormal": lambda rng, shape: rng.lognormal(0, 2, shape),
    "rare counts": lambda rng, shape: rng.poisson(0.01, shape).astype(float),
}


@given(
    st.sampled_from(list(DISTRIBUTIONS)),
    st.sampled_from([30, 100, 1000]),
    st.sampled_from([5, 50, 2000]),
    st.integers(0, 2**32 - 1),
)
def test_in_distribution_samples_are_not_reported(distribution, train_count, new_count, seed):
    X = DISTRIBUTIONS[distribution](np.random.default_rng(seed), (train_count + new_count, 40))
    dataset = validate_targets(np.zeros(train_count), TaskType.REGRESSION)
    feature_range = measure_feature_range(dataset._replace(features=X[:train_count]))
    assert not len(find_far_columns(X[train_count:], feature_range))


@pytest.fixture
def loaded_model(wine_dataframe, tmp_path):
    X, y = wine_dataframe.iloc[:, 1:-1], wine_dataframe["grape"]
    SwarmSVC(max_iter=1, calibrate=True).fit(X, y).save(tmp_path / "model.npz")
    return load(tmp_path / "model.npz")


@pytest.mark.parametrize("row_count", [1, 178])
@pytest.mark.parametrize("factor", [1e-3, 1e3])
def test_loaded_model_reports_a_rescaled_column_by_name(
    wine_dataframe, loaded_model, row_count, factor
):
    X, model = wine_dataframe.iloc[:, 1:-1], loaded_model
    model.predict(X)  # warnings are errors
    for method in (model.predict, model.predict_proba, model.decision_function):
        with pytest.warns(DiagnosisWarning, match=r"column 'alcohol' \(11.03 to 14.83\), so"):
            method(X.assign(alcohol=factor * X["alcohol"])[:row_count])


@pytest.mark.parametrize(
    ("model", "fixture_name"), [(SVC(), "wine"), (SVR(), "diabetes")], ids=repr
)
def test_unnamed_columns_are_reported_by_index(request, model, fixture_name):
    X, y = request.getfixturevalue(fixture_name)
    with pytest.warns(DiagnosisWarning, match="column 'x2'") as caught:
        model.fit(X, y).predict(X + 50 * (np.arange(X.shape[1]) == 2))
    assert [warning.message.args[0].code for warning in caught] == ["out_of_range"]


def test_cli_reports_a_column_once(run, wine_dataframe):
    wine_dataframe.to_csv("train.csv", index=False)
    wine_dataframe.assign(alcohol=wine_dataframe["alcohol"] / 100).to_csv("new.csv", index=False)
    options = "--target", "grape", "--generations", 1, "-o", "model.npz", "--test", "new.csv"
    assert run("tune", "train.csv", *options).stdout.count("range of column 'alcohol'") == 1
    assert run("predict", "model.npz", "new.csv").stderr.count("range of column 'alcohol'") == 1
    assert "range" not in run("predict", "model.npz", "train.csv").stderr
