"""The few candidates of a search whose features have changed a little since an earlier one."""

import numpy as np

from jaxswarm.evaluation.candidate import Candidate
from jaxswarm.search.ridge import Move, apply_moves
from jaxswarm.search.space import HyperparameterSpace

_MOVES: list[Move] = [{}, {"C": 2, "gamma": -1}, {"C": -2}, {"gamma": -2}, {"gamma": 1}]
_MOVES += [{"C": 2, "epsilon": -1}]
# In the initial region, from 0 to 1. Among many irrelevant features the best model is almost
# linear, and far from the best one without them.
_FRESH_POSITION = 0.6


def list_restart_candidates(space: HyperparameterSpace, start: Candidate) -> list[Candidate]:
    low, high = space.initial_box.T
    fresh = space.decode_on_lattice(np.array([low + _FRESH_POSITION * (high - low)]))
    return list(dict.fromkeys([*apply_moves(space, start, _MOVES), *fresh]))
