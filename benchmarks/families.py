"""Generated problems whose best candidates lie far from the initial region."""

import numpy as np

ROW_COUNT = 400
type Problem = tuple[np.ndarray, np.ndarray]


def make_outlier(rng: np.random.Generator) -> Problem:
    """One outlier, so that standardising makes an informative feature nearly constant."""
    X = rng.normal(size=(ROW_COUNT, 4))
    y = X[:, 0] + 0.3 * X[:, 1] > 0
    X[0, 0] = 9999
    return X, y


def make_collinear(rng: np.random.Generator) -> Problem:
    """The label is the sign of the difference between two nearly collinear features."""
    X = rng.normal(size=(ROW_COUNT, 1)) + 0.02 * rng.normal(size=(ROW_COUNT, 4))
    return X, X[:, 0] > X[:, 1]


def make_indicators(rng: np.random.Generator) -> Problem:
    """The label is the XOR of two binary features. Noise features have a larger variance."""
    bits, noise = rng.random((ROW_COUNT, 4)) < 0.5, rng.normal(size=(ROW_COUNT, 8))
    return np.hstack([bits, noise]), bits[:, 0] ^ bits[:, 1] ^ (rng.random(ROW_COUNT) < 0.02)


def make_smooth_regression(rng: np.random.Generator) -> Problem:
    """No noise, so that the fit improves with C and with a smaller epsilon."""
    X = rng.uniform(-1, 1, (ROW_COUNT, 6))
    return X, np.sin(3 * X[:, 0] * X[:, 1]) + X[:, 2] ** 3 + X[:, 3] * X[:, 4]


def make_checkerboard(rng: np.random.Generator) -> Problem:
    """A trend, and 10 × 10 squares that a few hundred rows cannot resolve. It has 2,000 rows."""
    X = rng.uniform(0, 10, (2000, 2))
    is_odd = X.astype(int).sum(axis=1) % 2
    return X, is_odd + 0.1 * X[:, 0] + 0.25 * rng.normal(size=len(X)) > 1


FAMILIES = {
    "outlier": make_outlier,
    "collinear": make_collinear,
    "indicators": make_indicators,
    "smooth regression": make_smooth_regression,
    "checkerboard": make_checkerboard,
}
