"""The hyperparameter space: its bounds, the swarm's initial region, and its grid."""

from collections.abc import Iterable
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from jaxswarm.evaluation.candidate import SETTING_PREFIX, Candidate
from jaxswarm.search.sobol import sample_sobol

type Range = tuple[float, float]
type Grid = dict[str, list[Any]]  # numbers by parameter; gamma may also be "scale" or "auto"

_MIN_LATTICE_POINTS = 16  # a narrow range gets a finer lattice


class Dimension(NamedTuple):
    """One parameter. The swarm moves along its *position*, usually log2(value / scale)."""

    name: str
    bounds: Range
    initial_range: Range
    grid: np.ndarray
    lattice_step: float  # in positions
    scale: float = 1.0

    @property
    def is_setting(self) -> bool:
        """Whether its values are the indices of a preprocessor's options."""
        return self.name.startswith(SETTING_PREFIX)

    @property
    def is_logarithmic(self) -> bool:
        return not self.is_integer and self.name != "coef0"

    @property
    def is_integer(self) -> bool:
        return self.name == "degree" or self.is_setting

    def encode(self, values: np.ndarray | Range | float) -> np.ndarray:
        return np.log2(np.divide(values, self.scale)) if self.is_logarithmic else np.array(values)

    def decode(self, positions: np.ndarray) -> np.ndarray:
        values = self.scale * np.exp2(positions) if self.is_logarithmic else positions
        return np.clip(np.round(values) if self.is_integer else values, *self.bounds)

    def encode_range(self, values: Range) -> np.ndarray:
        """The positions that decode to a range of ``values``; equally many for each integer."""
        return self.encode(values) + self.is_integer * np.array([-0.49, 0.49])

    def with_bounds(self, bounds: Range | None) -> Dimension:
        """On the caller's ``bounds``, with a grid of as many points."""
        if bounds is None:
            return self
        low, high = bounds
        make_grid: Any = np.geomspace if self.is_logarithmic and low < high else np.linspace
        count = int(high - low) + 1 if self.is_integer else len(self.grid)
        return self._replace(bounds=bounds, grid=np.unique(make_grid(*bounds, count).clip(*bounds)))


class HyperparameterSpace(NamedTuple):
    dimensions: list[Dimension]
    fixed: dict[str, float]  # the parameters whose bounds are equal
    setting_names: tuple[str, ...] = ()  # in the order of `Candidate.setting`

    @property
    def names(self) -> list[str]:
        return [dim.name for dim in self.dimensions]

    @property
    def box(self) -> np.ndarray:
        """(dimensions, 2): the lowest and highest positions."""
        return np.array([dim.encode_range(dim.bounds) for dim in self.dimensions])

    @property
    def initial_box(self) -> np.ndarray:
        """The initial region, shifted into `box`. It shrinks only where `box` is narrower."""
        low, high = self.box.T
        start, end = np.array([dim.encode_range(dim.initial_range) for dim in self.dimensions]).T
        width = np.minimum(end - start, high - low)
        start = np.clip(start, low, high - width)
        return np.stack([start, start + width], axis=1)

    @property
    def grid(self) -> list[Candidate]:
        return self._make_candidates(product(*(dim.grid.tolist() for dim in self.dimensions)))

    def with_grid(self, grids: dict[str, np.ndarray]) -> HyperparameterSpace:
        """With the sorted values ``grids`` for some dimensions, and bounds where all grids end."""
        dims = [dim._replace(grid=grids.get(dim.name, dim.grid)) for dim in self.dimensions]
        return self._replace(dimensions=[d._replace(bounds=(d.grid[0], d.grid[-1])) for d in dims])

    def _make_candidates(self, rows: Iterable[tuple[float, ...]]) -> list[Candidate]:
        candidates, names = [], self.names
        for row in rows:
            values = self.fixed | dict(zip(names, row, strict=True))
            setting = tuple(int(values.pop(name)) for name in self.setting_names)
            candidates.append(Candidate(**values, setting=setting))
        return candidates

    def encode(self, candidate: Candidate) -> np.ndarray:
        values = candidate._asdict() | dict(zip(self.setting_names, candidate.setting, strict=True))
        return np.array([dim.encode(values[dim.name]) for dim in self.dimensions])

    def decode(self, points: np.ndarray) -> list[Candidate]:
        pairs = zip(self.dimensions, points.T, strict=True)
        return self._make_candidates(zip(*(d.decode(p).tolist() for d, p in pairs), strict=True))

    def decode_on_lattice(self, points: np.ndarray) -> list[Candidate]:
        """The candidates at the lattice points nearest to ``points``."""
        max_steps = np.diff(self.box)[:, 0] / _MIN_LATTICE_POINTS
        steps = np.minimum([dim.lattice_step for dim in self.dimensions], max_steps)
        return self.decode(np.round(points / steps) * steps)

    def sample_initial_points(self, count: int, seed: int) -> np.ndarray:
        low, high = self.initial_box.T
        return low + sample_sobol(count, len(self.dimensions), seed) * (high - low)
