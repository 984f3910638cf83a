"""What all four estimators share: prediction, saving and scikit-learn's protocols."""

import copy
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from jaxswarm.estimators.fitted_model import FittedModel, transform_features
from jaxswarm.estimators.persistence import save_estimator
from jaxswarm.evaluation.dataset import TaskType
from jaxswarm.formats.atomic import FilePath
from jaxswarm.preprocessing.arrays import MatrixLike
from jaxswarm.preprocessing.feature_range import FeatureRange
from jaxswarm.runtime.devices import DeviceSpec, serialize_device_spec
from jaxswarm.svm.kernel import KERNELS, KernelFunction


class BaseKernelEstimator(BaseEstimator):
    task_type: ClassVar[TaskType]
    kernel: str | KernelFunction
    device: DeviceSpec
    _feature_range: FeatureRange | None = None

    def _get_svm_estimator(self) -> Any:
        """The `SVC` or `SVR` that holds the support vectors."""
        return self

    def _get_model(self) -> FittedModel:
        raise NotImplementedError

    @property
    def model_(self) -> FittedModel:
        """The fitted encoder, scaler, SVM and calibration, as plots and exporters use them."""
        if not hasattr(self, "device_"):  # faster than scikit-learn's check
            check_is_fitted(self, "device_")
        return self._get_model()

    def predict(self, X: MatrixLike) -> np.ndarray:
        """Predict the class or the target of each sample.

        One-vs-one ties go to the first of ``classes_``, unless ``break_ties`` is set. For
        ``calibrate=True``, see docs/scores.md.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            For a precomputed kernel, of shape (n_samples, n_training_samples).

        Returns
        -------
        ndarray of shape (n_samples,)

        Raises
        ------
        ValueError
            If ``X`` has other columns than the training data, or values that are not finite.

        Examples
        --------
        >>> from jaxswarm import SVC
        >>> SVC().fit([[0], [1], [4], [5]], [0, 0, 1, 1]).predict([[0.5], [4.5]])
        array([0, 1])
        """
        model = self.model_
        return model.predict(transform_features(self, model, X))

    def save(self, path: FilePath) -> None:
        """Write the fitted model to one ``.npz`` file, which `jaxswarm.load` reads.

        Parameters
        ----------
        path : str or path-like
            An existing file is replaced atomically. A callable ``kernel`` is not stored; pass it
            to `jaxswarm.load`.

        Raises
        ------
        ValueError
            If the estimator is not fitted, or the file cannot be written.

        Examples
        --------
        >>> from tempfile import TemporaryDirectory
        >>> from jaxswarm import SVC
        >>> with TemporaryDirectory() as directory:
        ...     SVC().fit([[0], [1], [4], [5]], [0, 0, 1, 1]).save(f"{directory}/model.npz")
        """
        check_is_fitted(self, "device_")
        save_estimator(self, path)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"device": serialize_device_spec(self.device)}

    def __sklearn_clone__(self) -> Self:
        """A clone deep-copies each parameter, and a ``jax.Device`` can be copied only by name."""
        return super(BaseKernelEstimator, copy.copy(self)).__sklearn_clone__()

    def __sklearn_tags__(self) -> Any:
        tags, spec = super().__sklearn_tags__(), KERNELS.get(str(self.kernel))
        tags.input_tags.sparse, tags.input_tags.pairwise = True, bool(spec and spec.is_precomputed)
        tags.input_tags.positive_only = bool(spec and spec.needs_non_negative)
        return tags
