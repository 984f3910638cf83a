from unittest.mock import Mock

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from jaxswarm import SwarmSVC
from jaxswarm.runtime.deadline import Deadline
from jaxswarm.search import strategies

pytestmark = pytest.mark.filterwarnings("ignore::jaxswarm.DiagnosisWarning")

PARTICLE_COUNT = strategies.get_default_swarm(2).n_particles


@pytest.mark.parametrize("search", ["swarm", "grid", "random"])
def test_an_immediate_timeout_gives_a_model_and_a_warning(wine, search):
    with pytest.warns(ConvergenceWarning, match="did not finish within time_limit"):
        model = SwarmSVC(search=search, time_limit=1e-9).fit(*wine)
    assert model.stop_reason_ == "time_limit"
    assert model.n_evaluations_ <= PARTICLE_COUNT
    assert not model.cv_results_["converged"][model.best_index_]
    assert model.score(*wine) >= np.mean(wine[1] == 1)


@pytest.mark.parametrize("search", ["swarm", "grid"])
def test_the_best_candidate_converges_after_screening_times_out(monkeypatch, wine, search):
    phase = Deadline.from_timeout(1e4)

    def expire_screening_phase(progress):
        if progress.phase == "searching" and progress.n_tried >= 16:
            object.__setattr__(phase, "end_time", 0)

    monkeypatch.setattr(strategies, "start_screening", Mock(return_value=phase))
    model = SwarmSVC(search=search, time_limit=1e4, callback=expire_screening_phase).fit(*wine)
    assert model.stop_reason_ == "time_limit"
    assert 16 <= model.n_evaluations_ < 16 + PARTICLE_COUNT
    assert model.cv_results_["converged"][model.best_index_]
    assert model.cv_results_["param_C"].max() > 100  # not only the fast solves at small C
