"""`BlockFeatures`: a weight for each block of features, as a setting that the swarm tunes."""

from typing import NamedTuple

import numpy as np

from jaxswarm.evaluation.candidate import SETTING_PREFIX, Setting
from jaxswarm.evaluation.dataset import Dataset
from jaxswarm.evaluation.folds import CrossValidation, Preprocessing, Split
from jaxswarm.search.feature_weights import apply_weights, normalize_weights, remove_features
from jaxswarm.svm.pairwise import FeatureMatrix, compute_column_variances

# A block's variance relative to the others', however many features it has.
_RELATIVE_VARIANCES = np.array([0, 1 / 16, 1 / 4, 1, 4])


class BlockFeatures(NamedTuple):
    """A `FoldTransformer`. The weights do not see the target, so all folds share them."""

    cv: CrossValidation
    block_ids: np.ndarray  # (features,)
    # The remaining fields are by ``is_scaled``.
    features: tuple[FeatureMatrix, FeatureMatrix]
    variances: tuple[np.ndarray, ...]
    compressed: tuple[tuple[FeatureMatrix, np.ndarray], ...]  # from `_compress_blocks`

    def compute_weights(self, setting: Setting, is_scaled: bool) -> np.ndarray:
        variances = self.variances[is_scaled]
        totals = np.bincount(self.block_ids, variances, len(setting))
        shares = _RELATIVE_VARIANCES[list(setting)] * (totals > 0)
        shares = shares if shares.any() else 1.0 * (totals > 0)
        squares = shares / np.where(totals > 0, totals, 1)
        return normalize_weights(np.sqrt(squares)[self.block_ids], variances)

    def compute_shares(self, setting: Setting, is_scaled: bool) -> list[float]:
        """Each block's fraction of the total variance, after weighting."""
        variances = self.variances[is_scaled] * self.compute_weights(setting, is_scaled) ** 2
        totals = np.bincount(self.block_ids, variances, len(setting))
        return np.round(totals / (totals.sum() or 1), 6).tolist()

    def transform_fold(self, setting: Setting, fold: int, is_scaled: bool) -> tuple[Dataset, Split]:
        return self.fit_all_rows(setting, is_scaled)[0], self.cv.splits[fold]

    def fit_all_rows(self, setting: Setting, is_scaled: bool) -> tuple[Dataset, None]:
        weights = self.compute_weights(setting, is_scaled)
        features = apply_weights(self.features[is_scaled], weights)
        return self.cv.dataset._replace(features=features), None

    def compute_solver_features(self, setting: Setting, is_scaled: bool) -> FeatureMatrix:
        """Features with the inner products of those of `fit_all_rows`."""
        features, sources = self.compressed[is_scaled]
        return apply_weights(features, self.compute_weights(setting, is_scaled)[sources])

    def attach(self, block_count: int) -> CrossValidation:
        """``cv``, with a dimension of the search for each block."""
        names = (f"{SETTING_PREFIX}block{index}" for index in range(block_count))
        counts = dict.fromkeys(names, len(_RELATIVE_VARIANCES))
        preprocessing = Preprocessing(self, counts, shared_features=self.compute_solver_features)
        return remove_features(self.cv)._replace(preprocessing=preprocessing)


def _compress_blocks(
    features: FeatureMatrix, block_ids: np.ndarray
) -> tuple[FeatureMatrix, np.ndarray]:
    """Rotate each dense block into at most as many columns as rows, which keeps inner products.

    Also returns, for each new column, the index of a feature of its block.
    """
    row_count, counts = features.shape[0], np.bincount(block_ids)
    if not isinstance(features, np.ndarray) or counts.max() <= row_count:
        return features, np.arange(len(block_ids))
    members = [np.flatnonzero(block_ids == block) for block in np.flatnonzero(counts)]
    parts = [np.linalg.qr(features[:, columns].T, mode="r").T for columns in members]
    sources = np.concatenate([columns[:row_count] for columns in members])
    return np.ascontiguousarray(np.hstack(parts)), sources


def make_block_features(
    cv: CrossValidation, standardized: FeatureMatrix | None, block_ids: np.ndarray
) -> BlockFeatures:
    features = cv.dataset.features, cv.dataset.features if standardized is None else standardized
    variances = tuple(map(compute_column_variances, features))
    compressed = tuple(_compress_blocks(matrix, block_ids) for matrix in features)
    return BlockFeatures(cv, block_ids, features, variances, compressed)
