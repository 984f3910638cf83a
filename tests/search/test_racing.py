from jaxswarm.evaluation.candidate import Candidate
from jaxswarm.evaluation.trial import SolverStatus, Trial
from jaxswarm.search.racing import MAX_TIES, find_best_index, select_survivors


def make_trial(score, C=1.0, **fields):
    defaults = {"is_screened": False, "status": SolverStatus.CONVERGED, "score_slack": 0.02}
    defaults |= {"candidate": Candidate(C), "score": score, "loss": 0.5, "stage_index": 0}
    return Trial(**dict.fromkeys(Trial._fields) | defaults | fields)


def test_ties_are_broken_by_loss_and_then_by_C():
    trials = [make_trial(0.9, C=2), make_trial(0.9), make_trial(0.9, C=9, loss=0.4)]
    assert (find_best_index(trials), find_best_index(trials[:2])) == (2, 1)


def test_an_unconverged_trial_is_never_the_best():
    failed = make_trial(0.95, status=SolverStatus.STEP_LIMIT)
    screened = make_trial(0.9, is_screened=True, loss=0)
    assert find_best_index([failed, screened, make_trial(0.9)]) == 2


def test_trials_survive_within_their_slack_until_max_ties():
    screened = [make_trial(score, is_screened=True) for score in (0.87, 0.88, 0.9, 0.91)]
    assert select_survivors([*screened, make_trial(0.9)]) == [3, 2, 1]
    assert select_survivors(screened + [make_trial(0.9)] * MAX_TIES) == [3]
