"""Permutation importance: how much the held-out score falls when one input column is shuffled.

See Breiman (2001), "Random forests". The one-hot features of a text column are shuffled together.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing

from jaxswarm.evaluation.folds import CrossValidation
from jaxswarm.evaluation.subsample import subsample_validation
from jaxswarm.model_selection import scorers
from jaxswarm.model_selection.inputs import convert_targets, validate_targets
from jaxswarm.model_selection.scoring import CVScorer, make_cv_scorer
from jaxswarm.preprocessing.arrays import MatrixLike, is_dataframe
from jaxswarm.preprocessing.frames import replace_column
from jaxswarm.preprocessing.steps import apply_steps
from jaxswarm.runtime.errors import ErrorCode, InputError
from jaxswarm.svm.model import TrainedSVM
from jaxswarm.svm.pairwise import FeatureMatrix, to_dense
from jaxswarm.svm.sensitivity import compare_with_support

# Each column is shuffled repeatedly, until about this many rows have been scored.
_TARGET_ROW_COUNT, _MAX_REPEAT_COUNT = 2000, 5
_MAX_ROW_COUNT = 4000  # of the held-out rows; the error of an accuracy's fall is then below 0.01
# The distances or inner products of all held-out rows are kept, if they have at most this many
# entries. A shuffled column then costs as much as one feature, and not as all of them.
_MAX_CACHED_ENTRIES = 2**24

# From a slice of columns, row indices and their donors' indices to decision values (pairs, rows).
type _MixedDecisions = Callable[[slice, np.ndarray, np.ndarray], np.ndarray]


class HeldOutModel(NamedTuple):
    """A model that did not train on the validation rows of its fold."""

    svm: TrainedSVM
    inputs: Any  # a row for each sample of the scorer's dataset
    # From ``inputs`` to the features of ``svm``; None if they are its features.
    transform: Callable[[Any], FeatureMatrix] | None = None

    def compute_decisions(self, inputs: Any) -> np.ndarray:
        features = self.transform(inputs) if self.transform else inputs
        return self.svm.compute_decision_values(features, None, np.transpose).T


def _mix_rows(inputs: Any, columns: slice, rows: np.ndarray, donors: np.ndarray) -> Any:
    """The ``rows`` of ``inputs``, with the values of ``donors`` in ``columns``."""
    mixed, donated = (_safe_indexing(inputs, indices) for indices in (rows, donors))
    if is_dataframe(mixed):
        return replace_column(mixed, columns.start, donated)
    if sparse.issparse(mixed):
        parts = mixed[:, : columns.start], donated[:, columns], mixed[:, columns.stop :]
        return sparse.hstack(parts, "csr")
    mixed[:, columns] = donated[:, columns]
    return mixed


def _bind_mixed_decisions(model: HeldOutModel, test: np.ndarray, is_small: bool) -> _MixedDecisions:
    """For row indices among ``test``."""
    svm, spec = model.svm, model.svm.kernel.spec
    if model.transform or not (is_small and spec.is_euclidean):
        return lambda *selection: model.compute_decisions(_mix_rows(model.inputs, *selection))
    cached = compare_with_support(svm, model.inputs[test])
    positions = np.zeros(model.inputs.shape[0], int)
    positions[test] = np.arange(len(test))
    inputs, support = map(_convert_to_columns, (model.inputs, svm.support_vectors))

    def compute_decisions(columns: slice, rows: np.ndarray, donors: np.ndarray) -> np.ndarray:
        values, vectors = to_dense(inputs[:, columns]), to_dense(support[:, columns])
        old, new = values[rows], values[donors]
        change = vectors @ (new - old).T
        if spec.is_radial:
            change = np.vecdot(new - old, new + old) - 2 * change
        return svm.convert_to_decisions(cached[:, positions[rows]] + change)

    return compute_decisions


def _convert_to_columns(features: FeatureMatrix) -> FeatureMatrix:
    return features.tocsc() if sparse.issparse(features) else features


def _iterate_fold_decisions(
    model: HeldOutModel, test: np.ndarray, donors: np.ndarray, widths: np.ndarray, is_small: bool
) -> Iterator[np.ndarray]:
    """Decision values (pairs, repeats, t): unshuffled, and then with each column shuffled."""
    rows, shape = np.tile(test, len(donors)), (-1, *donors.shape)
    original = np.tile(model.compute_decisions(_safe_indexing(model.inputs, test)), len(donors))
    yield original.reshape(shape)
    compute_decisions, donors = _bind_mixed_decisions(model, test, is_small), donors.ravel()
    inputs = _convert_to_columns(model.inputs)
    for start, stop in pairwise([0, *np.cumsum(widths).tolist()]):
        decisions, is_changed = original.copy(), np.ones(len(rows), bool)
        if not model.transform:
            values = to_dense(inputs[:, start:stop])
            is_changed = np.any(values[rows] != values[donors], axis=1)
        if is_changed.any():
            selection = slice(start, stop), rows[is_changed], donors[is_changed]
            decisions[:, is_changed] = compute_decisions(*selection)
        yield decisions.reshape(shape)


def _limit_held_out_rows(scorer: CVScorer, seed: int) -> CVScorer:
    dataset, folds = scorer.dataset, scorer.folds
    tests = map(np.extract, folds.weights > 0, folds.indices, strict=True)
    cv = CrossValidation(dataset, [(np.arange(0), test) for test in tests], folds, scorer.metric)
    return scorer._replace(folds=subsample_validation(cv, _MAX_ROW_COUNT, seed).folds)


def compute_fold_importances(
    models: Sequence[HeldOutModel], scorer: CVScorer, widths: np.ndarray, seed: int
) -> np.ndarray:
    """The mean fall in the score of ``scorer``, whose folds have one of ``models`` each.

    Column i of the result is ``widths[i]`` adjacent columns of the models' inputs. A shuffled value
    comes from any fold, so a fold may hold one row, or one class.
    """
    scorer = _limit_held_out_rows(scorer, seed)
    folds, rng = scorer.folds, np.random.default_rng(seed)
    is_valid = folds.weights > 0
    tests = list(map(np.extract, is_valid, folds.indices, strict=True))
    held_out = np.concatenate(tests)
    repeat_count = int(np.clip(_TARGET_ROW_COUNT // len(held_out), 1, _MAX_REPEAT_COUNT))
    donors = rng.permuted(np.tile(held_out, (repeat_count, 1)), axis=1)
    fold_donors = np.split(donors, np.cumsum(is_valid.sum(axis=1))[:-1], axis=1)
    support_counts = [len(model.svm.support_indices) for model in models]
    is_small = (
        min(support_counts) > 0 and len(held_out) * max(support_counts) <= _MAX_CACHED_ENTRIES
    )
    iterate = partial(_iterate_fold_decisions, widths=widths, is_small=is_small)

    def compute_score(*by_fold: np.ndarray) -> float:
        decisions = np.zeros((repeat_count, len(by_fold[0]), *is_valid.shape))
        decisions[:, :, is_valid] = np.concatenate(by_fold, axis=2).swapaxes(0, 1)
        decisions = (decisions - scorer.dataset.target_offset) / scorer.dataset.target_scale
        return sum(folds.compute_mean_score(scorer.score_decisions(d)) for d in decisions)

    with scorers.ignore_undefined_metrics(scorer.custom_scorer):
        iterators = map(iterate, models, tests, fold_donors, strict=True)
        original, *shuffled = map(compute_score, *iterators, strict=True)
    return (original - np.array(shuffled)) / repeat_count


def require_columns(X: Any) -> Any:
    """A preprocessor's input, as a table whose columns can be shuffled."""
    if sparse.issparse(X):
        return X.tocsr()
    if is_dataframe(X):
        return X
    if not isinstance(X[0], str | bytes) and (table := np.asarray(X)).ndim == 2:
        return table
    raise InputError(
        "feature_importances_ needs X to be a table of columns.", "feature_importances_"
    )


def compute_permutation_importances(
    estimator: Any, X: MatrixLike, y: ArrayLike, sample_weight: Any = None, seed: int = 0
) -> np.ndarray:
    """For each column of ``X``, the fall in the estimator's own metric when it is shuffled.

    ``estimator`` is a fitted tuner, or a Pipeline that ends in one, and did not train on these
    rows. The result is NaN if the metric is undefined on them, as an AUC is on one class.
    """
    steps = []
    while isinstance(estimator, Pipeline):
        *first_steps, (_, estimator) = estimator.steps
        steps += [step for _, step in first_steps if hasattr(step, "transform")]
    fitted, options = estimator.model_, estimator.scoring_options
    if fitted.svm.kernel.spec.is_precomputed:
        raise InputError("A precomputed kernel has no feature importances.", "kernel")
    is_raw = bool(steps or fitted.preprocessors)
    steps += [*fitted.preprocessors, fitted.encoder]

    def transform(inputs: Any) -> FeatureMatrix:
        feature_count = fitted.svm.support_vectors.shape[1]
        return fitted.scale_features(apply_steps(steps, inputs, feature_count))

    inputs = require_columns(X) if is_raw else transform(X)
    model = HeldOutModel(fitted.svm, inputs, transform if is_raw else None)
    widths = np.ones(inputs.shape[1], int)
    if fitted.encoder and not is_raw:
        widths = fitted.encoder.widths

    # One more sample of each class, which is not scored, gives the dataset the model's classes.
    targets, classes = np.asarray(convert_targets(y)), fitted.classes
    weights = np.ones(len(targets)) if sample_weight is None else np.asarray(sample_weight, float)
    test = np.flatnonzero(weights)
    if classes is not None:
        if len(unknown := np.setdiff1d(targets[test], classes)):
            raise InputError(f"y contains {unknown.tolist()[0]!r}, which is not in classes_.")
        targets, weights = np.append(targets, classes), np.append(weights, np.ones(len(classes)))
    dataset = validate_targets(targets, estimator.task_type, weights, options.fixed_class_weight)
    dataset = dataset._replace(is_weighted=sample_weight is not None)
    try:
        options = options._replace(pos_label=estimator.pos_label_)
        scorer = make_cv_scorer(options, X, dataset, [(np.arange(0), np.arange(len(test)))])
    except InputError as error:
        if error.code != ErrorCode.UNDEFINED_SCORE:
            raise
        return np.full(len(widths), np.nan)
    model = model._replace(inputs=_safe_indexing(inputs, test))
    return compute_fold_importances([model], scorer, widths, seed)
