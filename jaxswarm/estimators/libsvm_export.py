"""A fitted model in LIBSVM's terms."""

from contextlib import suppress

import numpy as np

from jaxswarm.estimators.fitted_model import FittedModel
from jaxswarm.formats.libsvm import LibsvmModel
from jaxswarm.model_selection.calibration import compute_pair_sigmoids
from jaxswarm.runtime.errors import InputError


def _convert_labels(classes: np.ndarray) -> list[int]:
    """LIBSVM's labels are 32-bit integers, even if written as 1e0. Others are numbered from 1."""
    with suppress(ValueError, TypeError):
        numbers = classes.astype(float)
        if np.all(np.abs(numbers) < 2**31) and len(set(numbers[numbers % 1 == 0])) == len(classes):
            return numbers.astype(int).tolist()
    return list(range(1, len(classes) + 1))


def convert_to_libsvm(model: FittedModel) -> LibsvmModel:
    svm, kernel = model.svm, model.svm.kernel
    if kernel.spec.libsvm_name is None:
        message = f"A model with a {kernel.spec.name} kernel cannot be exported to LIBSVM."
        raise InputError(f"{message} Only a linear, poly or rbf kernel can.")
    if model.breaks_ties:
        raise InputError("LIBSVM gives a tie to the first class, so break_ties must be False.")
    rho, slopes, thresholds = -svm.intercepts, None, None
    if model.calibration is not None:
        # Each pair's decision value is then zero at its threshold, where `predict` changes class.
        slopes, offsets, thresholds = compute_pair_sigmoids(model.calibration)
        rho = rho - (offsets - thresholds) / slopes
    values = {
        "degree": int(kernel.degree),
        "gamma": float(kernel.gamma),
        "coef0": float(kernel.coef0),
    }
    return LibsvmModel(
        kernel_type=kernel.spec.libsvm_name,
        kernel_params={
            name: value for name, value in values.items() if name in kernel.spec.parameters
        },
        labels=[] if model.classes is None else _convert_labels(model.classes),
        support_counts=svm.support_counts,
        support_vectors=svm.support_vectors,
        coefficients=svm.coefficients,
        rho=rho,
        slopes=slopes,
        offsets=thresholds,
    )


def get_feature_scaling(model: FittedModel) -> tuple[np.ndarray, np.ndarray]:
    """The means and scales of the encoded features."""
    if model.scaler is None:
        feature_count = model.svm.support_vectors.shape[1]
        return np.zeros(feature_count), np.ones(feature_count)
    return model.scaler.mean_, model.scaler.scale_
