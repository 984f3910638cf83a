"""One point in hyperparameter space."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxswarm.svm.kernel import KernelSpec

type Setting = tuple[int, ...]  # for each tuned parameter of a preprocessor, an option's index

SETTING_PREFIX = "preprocessor__"  # of those parameters' names


class Candidate(NamedTuple):
    """A parameter that does not apply to the kernel or task keeps its default."""

    C: float
    gamma: float = 1.0
    degree: float = 1.0
    coef0: float = 0.0
    epsilon: float = 0.0
    weight: float = 1.0  # of the second of two classes
    setting: Setting = ()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """The fields that the solver takes: all but ``setting``."""
        return np.array(self[:-1], dtype)

    def rescale(self, unit_factors: Sequence[float]) -> Candidate:
        return self._replace(C=self.C * unit_factors[0], gamma=self.gamma * unit_factors[1])

    @property
    def kernel_params(self) -> tuple[float, float, float]:
        return self.gamma, self.degree, self.coef0

    @property
    def complexity(self) -> tuple[float, ...]:
        """Sorts the smoother model first. C·gamma bounds the decision function's slope."""
        return self.degree, self.C * self.gamma, self.gamma, -self.epsilon


def get_parameter_names(kernel: KernelSpec, is_regression: bool) -> list[str]:
    """The fields of `Candidate` that are arguments of `SVC` or `SVR`."""
    return ["C", *kernel.parameters, *["epsilon"] * is_regression]
