"""Independent references for a solution: the KKT conditions in float64, and scikit-learn's SVC."""

from itertools import combinations

import numpy as np
from scipy.spatial.distance import cdist
from sklearn import svm


def compute_shifted_kernel(rows, columns, gamma):
    """The RBF kernel less 1."""
    return np.expm1(-gamma * cdist(rows, columns, "sqeuclidean"))


def _compute_kernel_matrix(model, X):
    """The model's kernel on its training samples ``X``, up to a constant."""
    if model.kernel == "rbf":
        return compute_shifted_kernel(X, X, model.gamma_)
    if model.kernel == "poly":
        return (model.gamma_ * X @ X.T + model.coef0) ** model.degree
    return X @ X.T if model.kernel == "linear" else X


def _compute_violation(beta, lower, upper, slopes_up, slopes_down, intercept):
    """The slopes are the dual objective's one-sided derivatives in each coefficient ``beta``."""
    assert np.all((beta >= lower) & (beta <= upper))
    assert abs(beta.sum()) <= 1e-11 * np.abs(beta).sum()
    max_up, min_down = slopes_up[beta < upper].max(), slopes_down[beta > lower].min()
    return max(max_up - min_down, max_up - intercept, intercept - min_down)


def compute_regression_violation(model, X, y, weights=1.0):
    """Like `compute_kkt_violation`, in the target's units."""
    beta = np.zeros(len(y))
    beta[model.support_] = model.dual_coef_[0]
    residuals, bounds = y - _compute_kernel_matrix(model, X) @ beta, model.C * weights
    slopes_up = residuals - model.epsilon * np.where(beta >= 0, 1, -1)
    slopes_down = residuals - model.epsilon * np.where(beta > 0, 1, -1)
    return _compute_violation(beta, -bounds, bounds, slopes_up, slopes_down, model.intercept_[0])


def compute_kkt_violation(model, X, y, weights=1.0):
    """The largest violation over the class pairs, from the public attributes alone.

    Feasibility is asserted, and an intercept outside the optimal interval counts as a violation.
    """
    labels = np.searchsorted(model.classes_, y)
    libsvm_sign = -1 if len(model.classes_) == 2 else 1
    coefficients = np.zeros((len(model.classes_) - 1, len(y)))
    coefficients[:, model.support_] = libsvm_sign * model.dual_coef_
    max_violation, kernel = 0.0, _compute_kernel_matrix(model, X)
    bounds = model.C * model.class_weight_[labels] * weights
    for pair, (first, second) in enumerate(combinations(range(len(model.classes_)), 2)):
        indices = np.flatnonzero((labels == first) | (labels == second))
        signs = np.where(labels[indices] == first, 1.0, -1.0)
        beta = np.where(signs > 0, coefficients[second - 1, indices], coefficients[first, indices])
        signed_bounds = signs * bounds[indices]
        lower, upper = np.minimum(signed_bounds, 0), np.maximum(signed_bounds, 0)
        residuals = signs - kernel[np.ix_(indices, indices)] @ beta
        intercept = libsvm_sign * model.intercept_[pair]
        violation = _compute_violation(beta, lower, upper, residuals, residuals, intercept)
        max_violation = max(max_violation, violation)
    return max_violation


def fit_oracle(X, y, C, gamma):
    """scikit-learn's SVC on K − 1. On K itself, its float32 cache is inexact at tiny gamma."""
    model = svm.SVC(C=C, kernel="precomputed", tol=1e-6, decision_function_shape="ovo")
    return model.fit(compute_shifted_kernel(X, X, gamma), y)


def compute_oracle_fold_scores(X, y, C, gamma, splits):
    return [
        fit_oracle(X[train], y[train], C, gamma).score(
            compute_shifted_kernel(X[test], X[train], gamma), y[test]
        )
        for train, test in splits
    ]
