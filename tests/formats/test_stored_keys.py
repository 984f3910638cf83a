"""The stored keys agree with the fields in the code, and with the files of version 0.1.0."""

from pathlib import Path

import pytest

from jaxswarm.evaluation.candidate import Candidate
from jaxswarm.evaluation.trial import Trial
from jaxswarm.evaluation.warm_start import Solution
from jaxswarm.formats.archive import open_archive
from jaxswarm.formats.stored_keys import (
    CHECKPOINT_FORMAT,
    FITTED_ATTRIBUTES,
    MODEL_FORMAT,
    RECORD_KEYS,
    VERSION_1_DEFAULTS,
    decode_record,
    encode_record,
)
from jaxswarm.model_selection.calibration import Calibration
from jaxswarm.preprocessing.feature_range import FeatureRange
from jaxswarm.readers.training import FileRecord

RELEASED_DIRECTORY = Path(__file__).parents[1] / "released"
CANDIDATE_ORDER = ("C", "gamma", "degree", "coef0", "epsilon", "weight")
# The stored key of each field that has another name. `RECORD_KEYS` pairs them only by position, so
# this table detects a reordered field. After a rename, change the field's name here, never its key.
KEYS_BY_FIELD = {
    Calibration: {"class_count": "n_classes"},
    FeatureRange: {"sample_count": "row_count"},
    FileRecord: {"class_names": "labels", "index_base": "base"},
    Trial: {
        "stage_index": "stage",
        "is_screened": "screened",
        "score_slack": "margin",
        "kkt_violation": "violation",
        "relative_kkt_violation": "roughness",
        "free_count": "n_free",
    },
    Solution: {
        "kernel_products": "products",
        "max_bound_ratio": "fullness",
        "free_counts": "n_free",
        "is_float64": "precise",
        "relative_kkt_violation": "roughness",
    },
}


def read_released(name, archive_format):
    with open_archive(RELEASED_DIRECTORY / f"{name}.npz", archive_format) as content:
        return content


def test_every_record_type_is_covered():
    assert {record_type.__name__ for record_type in KEYS_BY_FIELD} == RECORD_KEYS.keys()


@pytest.mark.parametrize("record_type", KEYS_BY_FIELD)
def test_each_field_round_trips_through_its_own_key(record_type):
    record = record_type(**{field: field for field in record_type._fields})
    expected = {KEYS_BY_FIELD[record_type].get(field, field): field for field in record}
    assert encode_record(record) == expected
    assert decode_record(record_type, dict(reversed(expected.items()))) == record


def test_candidate_fields_are_in_the_stored_order():
    assert Candidate._fields == (*CANDIDATE_ORDER, "setting")


@pytest.mark.parametrize("name", ["checkpoint", "weighted_checkpoint"])
def test_released_checkpoint_has_exactly_the_record_keys(name):
    trials, solutions = read_released(name, CHECKPOINT_FORMAT)["records"]["rbf"]
    expected_keys = frozenset(RECORD_KEYS["Trial"]) - {"unit_factors"} | {"costly"}
    assert {frozenset(trial) for trial in trials} == {expected_keys}
    assert {decode_record(Trial, trial).unit_factors for trial in trials} == {(1, 1)}
    assert {frozenset(solution) for solution in solutions} == {frozenset(RECORD_KEYS["Solution"])}
    for stored in trials + solutions:
        values = dict(zip(CANDIDATE_ORDER, stored["candidate"], strict=True))
        assert Candidate(**values) == Candidate(C=values["C"], gamma=values["gamma"])


@pytest.mark.parametrize("name", ["calibrated_table", "weighted_calibrated", "regression"])
def test_released_model_has_the_fitted_attributes_that_lack_a_default(name):
    model = read_released(name, MODEL_FORMAT)["model"]
    for state in (model, *model["steps"].values()):
        expected = set(FITTED_ATTRIBUTES[state["kind"]]) - VERSION_1_DEFAULTS.keys()
        assert state["fitted"].keys() == expected


def test_released_calibration_takes_neutral_values_for_later_keys():
    stored = read_released("calibrated_table", MODEL_FORMAT)["model"]["calibration"]
    neutral = {"inverse_temperature": 1, "biases": 0, "decision_offsets": 0}
    assert encode_record(decode_record(Calibration, stored)) == stored | neutral
