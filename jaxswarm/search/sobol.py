"""SciPy's scrambled Sobol points, without `scipy.stats`, whose import outlasts a small search."""

import numpy as np
lazy from scipy.stats import qmc

_BITS = 30
# Joe and Kuo (2008), from the second dimension: a primitive polynomial and its initial numbers.
_POLYNOMIALS = {
    0b11: (1,),
    0b111: (1, 3),
    0b1011: (1, 3, 1),
    0b1101: (1, 1, 1),
    0b10011: (1, 1, 3, 3),
}


def _compute_direction_numbers(dimension_count: int) -> np.ndarray:
    """(dimensions, bits), as integers of `_BITS` binary digits."""
    rows = [[1] * _BITS]
    for polynomial, initial in _POLYNOMIALS.items():
        row, degree = list(initial), len(initial)
        while len(row) < _BITS:
            number = row[-degree]
            for lag in range(1, degree + 1):
                number ^= (polynomial >> (degree - lag) & 1) * (row[-lag] << lag)
            row.append(number)
        rows.append(row)
    return np.array(rows[:dimension_count]) << np.arange(_BITS)[None, ::-1]


def sample_sobol(count: int, dimension_count: int, seed: int) -> np.ndarray:
    """The first ``count`` points of ``qmc.Sobol(dimension_count, rng=seed)``."""
    if not 0 < dimension_count <= len(_POLYNOMIALS) + 1:
        return qmc.Sobol(dimension_count, rng=seed).random_base2((count - 1).bit_length())[:count]
    rng, powers = np.random.default_rng(seed).spawn(1)[0], 1 << np.arange(_BITS)
    shifts = rng.integers(2, size=(dimension_count, _BITS), dtype=np.uint32) @ powers
    # Linear matrix scrambling: a unit lower triangular matrix times the digits, modulo 2.
    matrices = np.tril(rng.integers(2, size=(dimension_count, _BITS, _BITS), dtype=np.uint32), -1)
    digits = _compute_direction_numbers(dimension_count)[:, None] // powers[::-1, None] % 2
    directions = powers[::-1] @ ((digits + matrices @ digits) % 2)
    # Successive Gray codes differ in the lowest set bit of the index.
    steps = [directions[:, (index & -index).bit_length() - 1] for index in range(1, count)]
    return np.bitwise_xor.accumulate([shifts, *steps]) / 2**_BITS
