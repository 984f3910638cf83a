"""`save` and `load`. tests/formats covers the archive that holds a model."""

import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import StratifiedKFold

from jaxswarm import SVC, SVR, SwarmSVC, SwarmSVR, load
from jaxswarm.runtime.errors import InputError

# SwarmSVC(calibrate=True) on `wine_dataframe`, in model format 1. Never regenerate it.
VERSION_1 = Path(__file__).parents[1] / "released" / "version_1.npz"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


def get_public_attributes(model):
    excluded = "best_estimator_", "device", "callback"
    return {k: v for k, v in vars(model).items() if k[0] != "_" and k not in excluded}


@pytest.mark.parametrize(
    ("model", "fixture_name"),
    [
        (SwarmSVC(C=(0.1, 100), calibrate=True, class_weight={0: 2}), "wine"),
        (SwarmSVC(kernel="auto", device="cpu"), "wine"),
        (SwarmSVC(class_weight="tune", scoring="f1", pos_label=0, scale=False, C=9), "cancer"),
        (SwarmSVR(max_iter=2), "diabetes"),
        (SVC(kernel="poly", coef0=1), "wine"),
        (SVR(C=10), "diabetes"),
    ],
    ids=repr,
)
def test_save_and_load_round_trip(model, fixture_name, path, request):
    X, y = request.getfixturevalue(fixture_name)
    model.fit(X, y).save(path)
    loaded = load(path)
    assert type(loaded) is type(model)
    assert_equal(get_public_attributes(loaded), get_public_attributes(model))
    for method in ("predict", "decision_function", "predict_proba"):
        assert hasattr(loaded, method) == hasattr(model, method)
        if hasattr(model, method):
            assert_array_equal(getattr(loaded, method)(X), getattr(model, method)(X))
    assert pickle.loads(pickle.dumps(loaded)).score(X, y) == model.score(X, y)
    assert os.listdir(path.parent) == ["model"]


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["é", "b"]),
        np.array(["p", "q"], np.dtypes.StringDType()),
        np.array(["x", "y"], object),
        np.array([True, False]),
        [-1, 7],
    ],
)
def test_label_dtype_survives_saving(cancer, labels, path):
    X, y = cancer[0], np.asarray(labels)[cancer[1]]
    (model := SwarmSVC(C=1, gamma=0.03).fit(X, y)).save(path)
    assert_array_equal(load(path).predict(X), model.predict(X), strict=True)


def test_unserializable_params_are_described_and_never_replaced_by_defaults(wine, path):
    def compute_accuracy(model, X, y):
        return np.mean(model.predict(X) == y)

    model = SwarmSVC(cv=StratifiedKFold(5), scoring=compute_accuracy, callback=lambda _: None)
    model.fit(*wine).save(path)
    loaded = load(path)
    assert_array_equal(loaded.predict(wine[0]), model.predict(wine[0]))
    with pytest.raises(AttributeError, match="not saved"):
        loaded.score(*wine)
    with pytest.raises(ValueError, match=r"Unsaved.*StratifiedKFold"):
        clone(loaded).fit(*wine)


def test_format_1_model_loads_with_all_attributes(wine_dataframe):
    model = load(VERSION_1)
    X, y = wine_dataframe.iloc[:, 1:-1], wine_dataframe["grape"]
    assert model.best_params_ == {"C": 1.0, "gamma": 0.02209708691207961}
    assert model.score(X, y) == pytest.approx(176 / 178)
    assert_allclose(model.predict_proba(X[:1]), [[0.0043773, 0.9842852, 0.0113375]], atol=1e-6)
    assert len(model.cv_results_["params"]) == model.n_evaluations_ > 8
    assert model.paths_["C"].shape == (model.n_iter_, 8)
    assert (len(model.held_out_["truth"]), model.history_["kernel"][0]) == (178, "rbf")


def write_modified_model(path, modify):
    with np.load(VERSION_1, allow_pickle=False) as file:
        arrays = dict(file)
    header = json.loads(arrays["header"].tobytes())
    modify(header, arrays)
    with open(path, "wb") as file:
        np.savez(file, **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})


def truncate_array(arrays, suffix):
    (name,) = (name for name in arrays if name.endswith(suffix))
    arrays[name] = arrays[name][..., 1:]


@pytest.mark.parametrize(
    "modify",
    [
        lambda header, _: header.update(content=[]),
        lambda _, arrays: truncate_array(arrays, "dual_coef_"),
        lambda _, arrays: truncate_array(arrays, "mean_"),
        lambda _, arrays: arrays.update(dict.fromkeys(arrays, np.array([{}]))),
    ],
)
def test_inconsistent_content_is_rejected(path, modify):
    write_modified_model(path, modify)
    with pytest.raises(InputError, match="damaged"):
        load(path)


def test_missing_file_and_checkpoint_are_rejected(path):
    with pytest.raises(InputError, match="No such file"):
        load(path)
    with pytest.raises(InputError, match="it is a jaxswarm checkpoint, not a jaxswarm model"):
        load(VERSION_1.with_name("checkpoint.npz"))


def test_unfitted_model_leaves_an_existing_file_unchanged(path):
    path.write_text("previous")
    with pytest.raises(NotFittedError):
        SwarmSVC().save(path)
    assert (path.read_text(), os.listdir(path.parent)) == ("previous", ["model"])


def test_subclass_with_additional_params_loads_as_its_base_class(wine, path):
    class NamedSVC(SVC):
        def __init__(self, name="model", C=1.0):
            super().__init__(C)
            self.name = name

    (model := NamedSVC(C=3).fit(*wine)).save(path)
    assert_array_equal(load(path).predict(wine[0]), model.predict(wine[0]))


def test_model_that_would_not_load_is_not_written(wine, path):
    model = SVC().fit(*wine)
    model.dual_coef_ = model.dual_coef_[:, 1:]
    with pytest.raises(InputError, match="could not be loaded again"):
        model.save(path)
    assert not path.exists()
