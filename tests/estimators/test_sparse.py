import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import clone, datasets
from sklearn.feature_extraction.text import TfidfTransformer

from jaxswarm import SVC, SwarmSVC, load, nested_score, score_candidates
from jaxswarm.evaluation.dataset import Dataset, TaskType
from jaxswarm.preprocessing.feature_range import find_far_columns, measure_feature_range
from jaxswarm.preprocessing.scaling import fit_scaler
from jaxswarm.svm import pairwise
from jaxswarm.svm.kernel import KERNELS, Kernel
from jaxswarm.svm.model import TrainedSVM


def make_counts(seed=0, row_count=120, column_count=300):
    """Frequent and rare words, a column far from zero, and three classes."""
    rng, y = np.random.default_rng(seed), np.arange(row_count) % 3
    rates = 3 * np.exp(rng.normal(size=(3, column_count))) / np.arange(1, column_count + 1)[None]
    X = rng.poisson(rates[y]).astype(float)
    X[:, 0] += 1e4
    return X, y


@given(st.integers(0, 2**16), st.sampled_from([0, 1e8]))
def test_distances_and_variances_equal_the_dense_ones(seed, offset):
    X, _ = make_counts(seed, 40, 130)
    X[:2, -1] += offset  # two close samples that are far from the center, in a rare column
    matrix = sparse.csr_array(X)
    samples = pairwise.choose_column_split(matrix, is_centered=True).apply(matrix)
    distances = pairwise.compute_squared_distances(samples, samples)
    assert_allclose(distances, cdist(X, X, "sqeuclidean"), rtol=1e-11)
    assert_allclose(pairwise.compute_column_variances(matrix), X.var(axis=0), rtol=1e-10)


@given(st.integers(0, 2**16), st.integers(1, 30), st.sampled_from([0, 1, 1000]))
def test_far_columns_equal_the_dense_ones(seed, row_count, factor):
    (X, y), results = make_counts(seed), []
    queries = X[:row_count] * np.where(np.arange(300) % 7, 1, factor)
    for convert in (np.asarray, sparse.csr_array):
        dataset = Dataset(TaskType.CLASSIFICATION, convert(X), y, y, y, y)
        results.append(find_far_columns(convert(queries), measure_feature_range(dataset)))
    assert_array_equal(*results)
    assert (0 in results[0]) == (factor != 1)


@pytest.mark.filterwarnings("ignore::jaxswarm.DiagnosisWarning")
def test_search_gives_the_model_of_the_dense_matrix(tmp_path):
    X, y = make_counts()
    X, y = np.r_[X, X[:60]], np.r_[y, y[:60]]
    tuner = SwarmSVC(search={"C": [1, 8], "gamma": [1e-3, 4e-3]}, scale=True, tol=1e-5)
    expected = clone(tuner).fit(X, y)
    tuner.fit(sparse.coo_matrix(X), y, checkpoint=tmp_path / "checkpoint.npz")
    tuner.save(tmp_path / "model.npz")
    actual = load(tmp_path / "model.npz")
    assert sparse.issparse(actual.best_estimator_[-1].support_vectors_)
    assert actual.n_copies_ == expected.n_copies_ == 60
    assert_allclose(*(model.cv_results_["mean_test_score"] for model in (actual, expected)))
    for model in (actual, actual.best_estimator_, expected):
        for queries in (X, sparse.csc_array(X)):
            assert_allclose(model.decision_function(queries), expected.decision_function(X), 1e-3)


def test_scores_equal_those_of_the_dense_matrix():
    X, y = make_counts()
    matrices, params = (X, sparse.csr_array(X)), {"C": 4, "gamma": 2e-3}
    expected, actual = (nested_score(SwarmSVC(**params, scale=True), M, y) for M in matrices)
    assert_allclose(actual.scores, expected.scores)
    expected, actual = (score_candidates(M, y, **params) for M in matrices)
    assert_allclose(actual.scores, expected.scores)


def test_a_preprocessors_sparse_output_stays_sparse():
    X, y = make_counts()
    model = SwarmSVC(C=4, gamma=2e-3, preprocessor=TfidfTransformer()).fit(X[:, 1:], y)
    assert sparse.issparse(model.best_estimator_[-1].support_vectors_)
    assert min(model.best_score_, model.score(X[:, 1:], y)) > 0.7


def test_polynomial_kernel_gets_centred_features():
    X, _ = make_counts()
    assert_array_equal(fit_scaler(sparse.csr_array(X), [KERNELS["poly"]])[1], fit_scaler(X)[1])


@pytest.mark.parametrize("name", ["linear", "poly"])
def test_sparse_support_vectors_give_the_same_decision_values(name):
    X, coefficients = make_counts()[0], np.random.default_rng(0).normal(size=(2, 120))
    kernel, counts = Kernel(KERNELS[name], 1e-8, 2.0, 1.0), np.array([30, 50, 40])
    dense, actual = (
        TrainedSVM(kernel, np.arange(120), M, counts, coefficients, np.ones(3))
        for M in (X, sparse.csr_array(X))
    )
    assert_allclose(actual.linear_weights, dense.linear_weights, atol=1e-8)
    expected = dense.compute_decision_values(X, None, np.transpose)
    for svm in (dense, actual):
        decisions = svm.compute_decision_values(sparse.csr_array(X), None, np.transpose)
        assert_allclose(decisions, expected, rtol=1e-9)


@pytest.mark.filterwarnings("ignore::jaxswarm.DiagnosisWarning")
def test_a_matrix_above_the_dense_limit_is_tuned():
    X, y = make_counts(row_count=270)
    X = sparse.hstack([X, sparse.csr_array((270, 2**20))])
    assert np.prod(X.shape) > pairwise.MAX_DENSE_CELLS
    assert SwarmSVC(max_iter=1, scale=True).fit(X, y).score(X, y) > 0.9


def test_wide_libsvm_text_is_tuned_predicted_and_exported(run, tmp_path):
    X, y = make_counts(row_count=240)
    X = sparse.csr_array(X[:, 1:])
    X = sparse.csr_array((X.data, X.indices * 33, X.indptr), (240, 10_000))
    datasets.dump_svmlight_file(X, y, "rows", zero_based=False)
    run("tune", "rows", "--test", "rows", "--generations", 1, "-o", "model.npz")
    predictions = run("predict", "model.npz", "rows").stdout.split()[1:]
    run("export", "model.npz", "--rows", "rows")
    assert np.mean(np.array(predictions, int) == y) > 0.9
    vectors = load("model.npz").model_.svm.support_vectors
    lines = (tmp_path / "model.model").read_text().split("SV\n")[1].splitlines()
    pairs = [pair.split(":") for line in lines for pair in line.split()[2:]]
    assert_array_equal(np.array(pairs, float).T, [vectors.indices + 1, vectors.data])


@pytest.mark.usefixtures("solver_disabled")
def test_invalid_sparse_input_is_named():
    X = sparse.eye_array(30_000, format="lil")
    with pytest.raises(ValueError, match="30,000 sparse rows × 30,000 features fit neither"):
        SVC().fit(X, np.arange(30_000) % 2)
    X[7, 200] = np.nan
    with pytest.raises(ValueError, match=r"X\[7, 200\] is nan"):
        SVC().fit(X.tocsr(), np.arange(30_000) % 2)


def test_sparse_indices_of_a_model_file_are_checked(tmp_path):
    X, y = make_counts()
    SVC().fit(sparse.csr_array(X), y).save(path := tmp_path / "model.npz")
    with np.load(path) as archive:
        arrays = dict(archive)
    arrays[next(name for name in arrays if name.endswith("support_vectors_.1"))][0] = 10**6
    np.savez(path, **arrays)
    with pytest.raises(ValueError, match="damaged"):
        load(path)
