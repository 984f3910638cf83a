"""The Tanimoto and Laplacian kernels, and a callable, against scikit-learn on their matrices."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import svm
from sklearn.feature_selection import VarianceThreshold
from sklearn.metrics.pairwise import laplacian_kernel, polynomial_kernel, rbf_kernel
from sklearn.model_selection import KFold, cross_val_score

from jaxswarm import SVC, SVR, SwarmSVC, SwarmSVR, load, nested_score, score_candidates
from jaxswarm.evaluation import plan
from jaxswarm.evaluation.plan import DEFAULT_CPU_MEMORY, ProblemShape, plan_memory
from jaxswarm.svm.config import TABLE
from jaxswarm.svm.kernel import KERNELS
from jaxswarm.svm.kernel_matrix import choose_kernel_split, compute_pairwise_values

pytestmark = pytest.mark.filterwarnings("ignore::jaxswarm.DiagnosisWarning")

SPLITTER = KFold(5, shuffle=True, random_state=0)


def compute_tanimoto(X, Y):
    minima, maxima = (f(X[:, None], Y[None]).sum(axis=2) for f in (np.minimum, np.maximum))
    return np.divide(minima, maxima, out=np.ones(minima.shape), where=maxima > 0)


def compute_custom_kernel(X, Y):
    return polynomial_kernel(X, Y, degree=2, gamma=0.1)


def compute_oracle_matrix(kernel, X, Y, gamma=None):
    if kernel == "laplacian":
        return laplacian_kernel(X, Y, gamma)
    return compute_tanimoto(X, Y) if kernel == "tanimoto" else kernel(X, Y)


@pytest.fixture(scope="module")
def counts():
    """Count fingerprints with frequent and rare columns, a row of zeros, and a target."""
    rng = np.random.default_rng(0)
    X = 1.0 * rng.poisson(np.r_[np.full(10, 1.0), np.full(140, 0.03)], (120, 150))
    X[0] = 0
    return X, X[:, :2].sum(axis=1) - X[:, 2:4].sum(axis=1) + rng.normal(0, 0.3, len(X))


@given(
    st.integers(0, 99),
    st.sampled_from(["bits", "counts", "reals"]),
    st.sampled_from([0.02, 0.3, 1.0]),
    st.sampled_from([np.asarray, sparse.csr_array]),
    st.sampled_from([1, 70]),
)
def test_host_tables_equal_the_definitions(seed, kind, density, convert, query_count):
    rng = np.random.default_rng(seed)
    shape = 70 + query_count, 20
    values = {"bits": 1.0, "counts": rng.integers(1, 6, shape), "reals": rng.normal(size=shape)}
    X = 1.0 * values[kind] * (rng.random(shape) < density * rng.uniform(0.5, 2, shape[1]))

    def compute_table(name, X):
        split = choose_kernel_split(convert(X[:70]), KERNELS[name])
        parts = (split.apply(convert(part)) for part in (X[:70], X[70:]))
        return compute_pairwise_values(KERNELS[name], *parts)

    assert_allclose(compute_table("laplacian", X), cdist(X[:70], X[70:], "cityblock"), atol=1e-13)
    X = np.abs(X)
    expected = compute_tanimoto(X[:70], X[70:])
    assert_allclose(np.exp(-compute_table("tanimoto", X)), expected, atol=1e-13)


def test_sparse_table_does_not_depend_on_the_block_size(counts, monkeypatch):
    monkeypatch.setattr("jaxswarm.svm.kernel_matrix._MAX_BLOCK_MATCHES", 50)
    monkeypatch.setattr("jaxswarm.svm.pairwise._MAX_BLOCK_CELLS", 5000)
    X, spec = counts[0], KERNELS["laplacian"]
    samples = choose_kernel_split(X, spec).apply(X)
    assert_array_equal(compute_pairwise_values(spec, samples, samples), cdist(X, X, "cityblock"))


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("class_count", [0, 2, 3], ids=["regression", "binary", "multiclass"])
@pytest.mark.parametrize("kernel", ["tanimoto", "laplacian", compute_custom_kernel])
def test_single_fit_matches_the_oracle(counts, kernel, class_count, convert):
    X, y = counts
    y = np.digitize(y, [-0.5, 1][: class_count - 1]) if class_count else y
    cls, oracle_cls = (SVC, svm.SVC) if class_count else (SVR, svm.SVR)
    matrix = compute_oracle_matrix(kernel, X, X[:100], 0.05)
    expected = oracle_cls(C=3, kernel="precomputed", tol=1e-7).fit(matrix[:100], y[:100])
    actual = cls(C=3, gamma=0.05, kernel=kernel, tol=1e-5).fit(convert(X[:100]), y[:100])
    method = "decision_function" if class_count else "predict"
    values = getattr(expected, method)(matrix)
    for features in (X, sparse.csr_array(X), X[:1]):
        assert_allclose(getattr(actual, method)(features), values[: features.shape[0]], atol=1e-3)
    assert actual.support_vectors_.shape == (len(actual.support_), X.shape[1])
    assert not hasattr(actual, "coef_")


@pytest.mark.parametrize("kernel", ["tanimoto", "laplacian", compute_custom_kernel])
@pytest.mark.parametrize("is_regression", [False, True])
def test_tuner_matches_the_oracle_and_survives_saving(counts, kernel, is_regression, tmp_path):
    X, y = counts if is_regression else (counts[0], counts[1] > 0)
    cls, oracle_cls = (SwarmSVR, svm.SVR) if is_regression else (SwarmSVC, svm.SVC)
    model = cls(kernel=kernel, cv=SPLITTER).fit(X, y)
    params = dict(model.best_params_)
    assert ("gamma" in params) == (kernel == "laplacian")
    assert not model.scaled_ or kernel == "laplacian"
    features = model.model_.scale_features(X)
    matrix = compute_oracle_matrix(kernel, features, features, params.pop("gamma", None))
    oracle = oracle_cls(kernel="precomputed", tol=1e-6, **params)
    expected = cross_val_score(oracle, matrix, y, cv=SPLITTER).mean()
    assert model.best_score_ == pytest.approx(expected, abs=1e-3)
    assert model.best_score_ > model.baseline_score_ + 0.2

    model.save(path := tmp_path / "model.npz")
    loaded = load(path, kernel=kernel if callable(kernel) else None)
    for restored in (loaded, loaded.best_estimator_, pickle.loads(pickle.dumps(model))):
        assert_array_equal(restored.predict(X), model.predict(X))


@pytest.mark.parametrize("kernel", ["tanimoto", compute_custom_kernel])
def test_nested_score_and_score_candidates_match_the_precomputed_matrix(counts, kernel):
    X, y = counts[0], counts[1] > 0
    matrix, oracle = compute_oracle_matrix(kernel, X, X), svm.SVC(C=2, kernel="precomputed")
    expected = cross_val_score(oracle, matrix, y, cv=SPLITTER)
    assert_allclose(score_candidates(X, y, 2, kernel=kernel, cv=SPLITTER).scores[0], expected)
    for preprocessor in (None, VarianceThreshold()):
        tuner = SwarmSVC(kernel=kernel, C=2, preprocessor=preprocessor)
        assert_allclose(nested_score(tuner, X, y, cv=SPLITTER).scores, expected)


@pytest.mark.parametrize("kernel", ["tanimoto", compute_custom_kernel])
def test_regression_without_support_vectors_predicts_a_constant(counts, kernel, tmp_path):
    SVR(kernel=kernel, epsilon=100).fit(*counts).save(path := tmp_path / "model.npz")
    model = load(path, kernel=kernel if callable(kernel) else None)
    assert len(model.support_) == 0
    assert_array_equal(model.predict(counts[0]), model.intercept_[0])


def test_data_too_large_for_a_table_uses_its_features():
    def plan_layout(count):
        shape = ProblemShape(8, 1, 5, count, 20, count, count // 5, KERNELS["laplacian"])
        return plan_memory("cpu", DEFAULT_CPU_MEMORY, shape).store.layout

    assert (plan_layout(5000), plan_layout(100_000)) == (TABLE, 32)


def test_solver_computes_l1_entries_from_features_without_a_table(counts, monkeypatch):
    plan_store = plan._plan_store
    monkeypatch.setattr(plan, "_plan_store", lambda *args: plan_store(*args[:2], False))
    y = counts[1][:60] > 0
    for X in (counts[0][:60, :12], counts[0][:60, :12].clip(0, 1)):
        matrix = compute_tanimoto(X, X)
        expected = svm.SVC(kernel="precomputed", tol=1e-7).fit(matrix, y).decision_function(matrix)
        actual = SVC(kernel="tanimoto", tol=1e-5).fit(X, y).decision_function(X)
        assert_allclose(actual, expected, atol=1e-3)


def test_load_needs_the_callable_that_the_model_was_trained_with(counts, tmp_path):
    X, y, path = counts[0], counts[1] > 0, tmp_path / "model.npz"
    SVC(kernel=compute_custom_kernel).fit(X, y).save(path)
    with pytest.raises(ValueError, match=r"compute_custom_kernel.*load\(path, kernel=function\)"):
        load(path)
    with pytest.raises(ValueError, match="not the function that this model was trained with"):
        load(path, kernel=polynomial_kernel)
    SVC(kernel="tanimoto").fit(X, y).save(path)
    with pytest.raises(ValueError, match="built-in kernel"):
        load(path, kernel=compute_custom_kernel)


def test_tanimoto_model_rejects_negative_features_in_prediction(counts):
    X, y = counts[0], counts[1] > 0
    with pytest.raises(ValueError, match="Negative values"):
        SVC(kernel="tanimoto").fit(X, y).predict(-X)


def test_checkpoint_distinguishes_two_lambdas(counts, tmp_path):
    def interrupt(progress):
        if progress.n_tried > 4:  # after the first complete batch
            raise KeyboardInterrupt

    X, y, path = counts[0], counts[1] > 0, tmp_path / "checkpoint.npz"
    with pytest.raises(KeyboardInterrupt):
        SwarmSVC(kernel=lambda X, Y: rbf_kernel(X, Y), callback=interrupt).fit(
            X, y, checkpoint=path
        )
    with pytest.raises(ValueError, match="differs in its kernel"):
        SwarmSVC(kernel=lambda X, Y: X @ Y.T).fit(X, y, checkpoint=path)


@pytest.mark.usefixtures("solver_disabled")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "callable"}, "kernel must be .*'tanimoto' or 'auto', or a callable"),
        ({"kernel": "tanimoto"}, r"index 0 has the value -1, but the tanimoto kernel needs bits"),
        ({"kernel": "tanimoto", "scale": True}, "scale cannot be set"),
        ({"kernel": lambda X, Y: 1.0}, r"shape \(len\(X\), len\(Y\)\)"),
        ({"kernel": lambda X, Y: np.nan * X @ Y.T}, "finite"),
        ({"kernel": lambda X, Y: X @ (Y + 1).T}, r"kernel\(X, X\) must be symmetric"),
        ({"kernel": cdist}, "must hold similarities"),
    ],
)
def test_invalid_kernel_or_input_is_rejected(counts, options, message):
    with pytest.raises(ValueError, match=message):
        SwarmSVC(**options).fit(counts[0] - 1, counts[1] > 0)


@pytest.mark.usefixtures("solver_disabled")
def test_callable_is_rejected_before_its_matrix_exceeds_memory():
    X = np.arange(30_000.0)[:, None]
    with pytest.raises(ValueError, match="whole matrix, so the limit is 20,480"):
        SVR(kernel=rbf_kernel).fit(X, X[:, 0])


@pytest.mark.parametrize("kernel", ["tanimoto", "laplacian"])
def test_command_tunes_and_predicts_but_does_not_export_to_libsvm(counts, kernel, run):
    X, y = counts[0], 1 * (counts[1] > 0)
    header = ",".join([*(f"bit{index}" for index in range(X.shape[1])), "label"])
    np.savetxt("data.csv", np.c_[X, y], "%d", ",", header=header, comments="")
    assert kernel in run("tune", "data.csv", "--kernel", kernel, "-o", "model.npz").stdout
    run("predict", "model.npz", "data.csv", "-o", "predictions.csv")
    assert np.mean(np.loadtxt("predictions.csv", delimiter=",", skiprows=1) == y) > 0.9
    assert "cannot be exported to LIBSVM" in run("export", "model.npz", code=2).stderr
