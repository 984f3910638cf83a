"""`FoldPreprocessor`: fits a preprocessor on each fold's training rows, and caches its steps."""

import copy
import pickle
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import joblib
import numpy as np
from sklearn.utils import _safe_indexing, indexable

from jaxswarm.evaluation.candidate import SETTING_PREFIX, Setting
from jaxswarm.evaluation.dataset import Dataset
from jaxswarm.evaluation.folds import CrossValidation, Preprocessing, Split
from jaxswarm.model_selection.settings import SettingSpace
from jaxswarm.preprocessing.arrays import is_dataframe
from jaxswarm.preprocessing.scaling import FeatureScaler, fit_scaler
from jaxswarm.preprocessing.steps import (
    StepData,
    fit_step,
    list_steps,
    replace_steps,
    require_features,
)
from jaxswarm.preprocessing.table import TableEncoder
from jaxswarm.runtime.bounded_cache import BoundedCache
from jaxswarm.runtime.errors import InputError
from jaxswarm.search.preprocessed import get_memory_share
from jaxswarm.svm.pairwise import stack_rows


class FittedPreprocessor(NamedTuple):
    """The result of a fit on all rows."""

    steps: list[tuple[str, Any]]  # named transformers, which precede the scaler
    scaler: FeatureScaler | None
    unscaled: Dataset


def _fit_encoder(data: StepData) -> tuple[TableEncoder, StepData]:
    return fit_step(TableEncoder().set_output(transform="default"), data)


class FoldPreprocessor:
    """The `FoldTransformer` of a tuner. The samples of ``cv`` index the caller's ``X``."""

    def __init__(
        self,
        space: SettingSpace,
        X: Any,
        groups: Any,
        cv: CrossValidation,
        memory_limit: int | None,
    ) -> None:
        self.space, self._dataset, self._splits = space, cv.dataset, cv.splits
        self._X, self._groups = indexable(X)[0], None if groups is None else np.asarray(groups)
        self._outputs = BoundedCache[StepData](get_memory_share(memory_limit))
        self._encodes_input = False

    def choose_input_encoding(self, setting: Setting) -> None:
        """A table is encoded first only if the preprocessor rejects its text or missing values.

        scikit-learn's tags do not tell: a ColumnTransformer declares neither.
        """
        try:
            self._transform_unscaled(setting, 0)
        except InputError:
            # A ColumnTransformer selects columns itself, and would get the wrong ones.
            if any(
                hasattr(step, "transformers")
                for _, step in list_steps(self.space.configure(setting))
            ):
                raise
            self._encodes_input = True
            with suppress(InputError):
                self._transform_unscaled(setting, 0)
                return
            raise

    def compute_fingerprints(self) -> tuple[str, str]:
        try:
            return joblib.hash((self._X, self._groups)), joblib.hash(self.space[:2])
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            message = "checkpoint needs a preprocessor that can be pickled, so with no lambda"
            raise InputError(f"{message}: {error}", "checkpoint", "preprocessor") from error

    def _select_rows(self, train: np.ndarray, test: np.ndarray | None) -> StepData:
        dataset, rows = self._dataset, self._dataset.sample_indices[train]
        metadata = {} if self._groups is None else {"groups": self._groups[rows]}
        if dataset.is_weighted:
            metadata["sample_weight"] = dataset.weights[train]
        held_out = None if test is None else _safe_indexing(self._X, dataset.sample_indices[test])
        return StepData(_safe_indexing(self._X, rows), dataset.y[rows], metadata, held_out)

    def _fit_fold(self, setting: Setting, fold: int) -> StepData:
        """The last step's output. It starts from the last cached output of an earlier step."""
        final_key = self._encodes_input, fold, setting
        if (data := self._outputs.get(final_key)) is not None:
            return data
        prefixes, steps = zip(*list_steps(self.space.configure(setting)), strict=True)
        keys = [
            (self._encodes_input, fold, index, self.space.mask_setting(setting, prefixes[index:]))
            for index in range(1, len(steps))
        ]
        start = len(keys)
        while start and (data := self._outputs.get(keys[start - 1])) is None:
            start -= 1
        if data is None:
            data = self._select_rows(*self._splits[fold])
            data = _fit_encoder(data)[1] if self._encodes_input else data
        for index in range(start, len(keys)):
            _, data = fit_step(steps[index], data.copy_features() if index else data)
            self._outputs.put(keys[index], data, data.estimate_bytes())
        _, data = fit_step(steps[-1], data.copy_features() if keys else data)
        data = _fit_encoder(data)[1] if is_dataframe(data.X) else data
        self._outputs.put(final_key, data, data.estimate_bytes())
        return data

    def _make_error(self, setting: Setting, scope: str, cause: Exception) -> InputError:
        params = "".join(f", {k}={v!r}" for k, v in self.space.get_params(setting).items())
        message = f"preprocessor failed ({scope}{params}): {type(cause).__name__}: {cause}"
        return InputError(message, "preprocessor")

    def _make_dataset(self, data: StepData, test: Sequence[int] | np.ndarray = ()) -> Dataset:
        """The training rows of ``data``, followed by the validation samples ``test``."""
        dataset, test, features = self._dataset, np.asarray(test, int), require_features(data.X)
        if data.y.shape != features.shape[:1]:
            raise ValueError(f"it returned {features.shape[0]} rows for {len(data.y)} targets")
        if dataset.is_regression:
            targets = (data.y.astype(float) - dataset.target_offset) / dataset.target_scale
        else:
            classes, targets = np.unique(data.y, return_inverse=True)
            if (labels := classes.tolist()) != (expected := dataset.classes.tolist()):
                raise ValueError(f"it returned the classes {labels}, but y has {expected}")
        if len(test):
            features = stack_rows([features, require_features(data.X_validation)])
        weights = data.metadata.get("sample_weight", np.ones(len(targets)))
        targets = np.concatenate([targets, dataset.targets[test]])
        return dataset._replace(
            features=features,
            targets=targets,
            weights=np.concatenate([weights, dataset.weights[test]]),
            y=dataset.decode_targets(targets),
            sample_indices=np.arange(len(targets)),
            copy_ids=None,
        )

    def _transform_unscaled(self, setting: Setting, fold: int) -> Dataset:
        try:
            return self._make_dataset(self._fit_fold(setting, fold), self._splits[fold][1])
        except Exception as error:
            raise self._make_error(setting, f"fold {fold}", error) from error

    def transform_fold(self, setting: Setting, fold: int, is_scaled: bool) -> tuple[Dataset, Split]:
        dataset = self._transform_unscaled(setting, fold)
        train, test = np.split(dataset.sample_indices, [-len(self._splits[fold][1])])
        if is_scaled:
            scaler, _ = fit_scaler(dataset.features[train])
            dataset = dataset._replace(features=scaler.transform_unchecked(dataset.features))
        return dataset, (train, test)

    def fit_all_rows(self, setting: Setting, is_scaled: bool) -> tuple[Dataset, FittedPreprocessor]:
        return self.fit_rows(setting, is_scaled, None)

    def detach(self) -> FoldPreprocessor:
        """A copy that caches nothing, and has its own copy of the caller's ``X``."""
        detached = copy.copy(self)
        detached._X = self._X.copy() if hasattr(self._X, "copy") else self._X
        detached._outputs = BoundedCache(0)
        return detached

    def select_inputs(self) -> Any:
        """The caller's row for each sample."""
        return _safe_indexing(self._X, self._dataset.sample_indices)

    def fit_rows(
        self, setting: Setting, is_scaled: bool, train: np.ndarray | None
    ) -> tuple[Dataset, FittedPreprocessor]:
        """On the samples ``train``, or on all if it is None."""
        indices = np.arange(self._dataset.sample_count) if train is None else train
        data = rows = self._select_rows(indices, None)
        preprocessor, named_steps, fitted_steps = self.space.configure(setting), [], []
        try:
            if self._encodes_input:
                encoder, data = _fit_encoder(data)
                named_steps.append(("encode", encoder))
            for _, step in list_steps(preprocessor):
                fitted, data = fit_step(step, data)
                fitted_steps.append(fitted)
            named_steps.append(("preprocessor", replace_steps(preprocessor, iter(fitted_steps))))
            if is_dataframe(data.X):
                encoder, data = _fit_encoder(data)
                named_steps.append(("encode_output", encoder))
            dataset = self._make_dataset(data)
        except Exception as error:
            raise self._make_error(setting, "all rows", error) from error
        # Without a sampler, the SVM's support_ can index the caller's rows.
        if data.y is rows.y and train is None:
            dataset = self._dataset._replace(features=dataset.features)
        scaler, features = None, dataset.features
        if is_scaled:
            scaler, features = fit_scaler(features)
        return dataset._replace(features=features), FittedPreprocessor(named_steps, scaler, dataset)


def attach_preprocessor(
    cv: CrossValidation, space: SettingSpace, X: Any, groups: Any, memory_limit: int | None
) -> CrossValidation:
    """``cv``, with features that each fold computes from the caller's ``X``."""
    transformer = FoldPreprocessor(space, X, groups, cv, memory_limit)
    counts = {SETTING_PREFIX + name: len(options) for name, options in space.options.items()}
    preprocessing = Preprocessing(transformer, counts)
    if is_dataframe(X):
        transformer.choose_input_encoding(preprocessing.central_setting)
    return cv._replace(preprocessing=preprocessing)
