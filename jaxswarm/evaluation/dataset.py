"""Validated training data."""

from enum import StrEnum, auto
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxswarm.svm.kernel import KERNELS, KernelSpec
from jaxswarm.svm.pairwise import FeatureMatrix, serialize_rows


class TaskType(StrEnum):
    CLASSIFICATION = auto()
    REGRESSION = auto()


class Subsample(NamedTuple):
    """The rows of a dataset that a level trains on."""

    rows: np.ndarray  # ascending
    class_factors: np.ndarray  # (classes,) weights that restore the class proportions


class Dataset(NamedTuple):
    """The n samples of non-zero weight."""

    task_type: TaskType
    features: FeatureMatrix  # (n, d), or a dense precomputed kernel (n, n)
    targets: np.ndarray  # class indices or, in regression, (y − target_offset) / target_scale
    weights: np.ndarray  # (n,)
    y: np.ndarray  # the caller's targets, including those of zero weight
    sample_indices: np.ndarray  # (n,) into ``y``
    classes: np.ndarray = np.zeros(0)  # sorted; empty in regression
    kernel: KernelSpec = KERNELS["rbf"]
    class_weights: np.ndarray | Literal["balanced"] | None = None
    target_offset: float = 0.0
    target_scale: float = 1.0
    is_weighted: bool = False  # whether the caller passed sample_weight
    copy_ids: np.ndarray | None = None  # (n,) equal for copies of a sample; see `mark_copies`
    subsample: Subsample | None = None

    @property
    def is_regression(self) -> bool:
        return self.task_type is TaskType.REGRESSION

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.features, np.ndarray)

    @property
    def sample_count(self) -> int:
        return len(self.targets)

    @property
    def training_rows(self) -> np.ndarray:
        """The samples that a fold or the refit may train on. Any other is only for validation."""
        return self.subsample.rows if self.subsample else np.arange(self.sample_count)

    @property
    def training_count(self) -> int:
        return len(self.subsample.rows) if self.subsample else self.sample_count

    @property
    def class_count(self) -> int:
        """1 in regression."""
        return max(len(self.classes), 1)

    @property
    def labels(self) -> np.ndarray:
        """Class indices; all 0 in regression."""
        return np.zeros(self.sample_count, np.int32) if self.is_regression else self.targets

    @property
    def C_scale(self) -> float:
        """The C that is equivalent to C=1 without weights and with a target scale of 1."""
        mean_cost = float(self.compute_costs(self.training_rows).mean())
        # Rounded, so that class_weight="balanced" gives exactly 1.
        return self.target_scale / float(f"{mean_cost:.12g}")

    def get_label(self, class_index: int | np.integer) -> object:
        """A class as a Python value, for parameters and messages."""
        return self.classes.tolist()[class_index]

    def decode_targets(self, targets: np.ndarray) -> np.ndarray:
        """From values like ``targets`` to values like ``y``."""
        if self.is_regression:
            return self.target_offset + self.target_scale * targets
        return self.classes[targets]

    def compute_class_weights(self, train: np.ndarray, tuned_weight: float = 1.0) -> np.ndarray:
        """The factor of C for each class in a fit on ``train``. ``tuned_weight`` is the last's."""
        counts = np.bincount(self.labels[train], minlength=self.class_count)
        if isinstance(self.class_weights, str):
            weights = len(train) / (len(counts) * counts.clip(1))
        else:
            weights = np.ones(len(counts)) if self.class_weights is None else self.class_weights
            weights = weights * (self.subsample.class_factors if self.subsample else 1.0)
        weights[-1] *= tuned_weight
        return weights

    def compute_costs(self, train: np.ndarray) -> np.ndarray:
        """The factor of C for each of the samples ``train``, in a fit on them."""
        return self.weights[train] * self.compute_class_weights(train)[self.labels[train]]


class UniqueSamples(NamedTuple):
    """The distinct training rows of a dataset, grouped by class and shuffled within each class.

    Rows that are only for validation follow them.
    """

    indices: np.ndarray  # (unique,) the first occurrence of each
    class_counts: np.ndarray  # (classes,) of the training rows
    inverse: np.ndarray  # (n,) each sample's position in ``indices``; −1 if it is unused


def find_unique_samples(dataset: Dataset, validation_rows: ArrayLike = ()) -> UniqueSamples:
    rows = first_indices = dataset.training_rows
    if not dataset.kernel.is_precomputed:
        seen: dict[tuple[float, bytes], int] = {}
        features = dataset.features[rows] if dataset.subsample else dataset.features
        keys = zip(dataset.targets[rows].tolist(), serialize_rows(features), strict=True)
        first_indices = np.array(list(map(seen.setdefault, keys, rows.tolist(), strict=True)))
    # A cold solve starts on the first samples of each class, which must be representative.
    indices = np.random.default_rng(0).permutation(np.unique(first_indices))
    indices = indices[np.argsort(dataset.labels[indices], kind="stable")]
    class_counts = np.bincount(dataset.labels[indices])
    if dataset.subsample:
        indices = np.concatenate([indices, np.setdiff1d(np.asarray(validation_rows, int), rows)])
    inverse = np.full(dataset.sample_count, -1, np.int32)
    inverse[indices] = np.arange(len(indices))
    inverse[rows] = inverse[first_indices]
    return UniqueSamples(indices, class_counts, inverse)
