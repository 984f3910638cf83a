"""Every name that model and checkpoint files store.

These names are the format, and are independent of the names in the code. To change one, raise the
format's version and convert older files when they are read.
"""

from typing import Any

from jaxswarm.formats.archive import ArchiveFormat

MODEL_FORMAT = ArchiveFormat("jaxswarm model", 2)
CHECKPOINT_FORMAT = ArchiveFormat("jaxswarm checkpoint", 2)

_SVM_ATTRIBUTES = (
    *("n_features_in_", "kernel_", "gamma_", "support_", "n_support_", "support_vectors_"),
    *("dual_coef_", "intercept_", "shape_fit_", "n_iter_", "fit_status_", "kkt_violation_"),
    "device_",
)
_SEARCH_ATTRIBUTES = (
    *("n_features_in_", "best_params_", "best_score_", "best_index_", "baseline_score_"),
    *("cv_results_", "held_out_", "history_", "paths_", "diagnosis_", "metric_", "pos_label_"),
    *("pooled_", "n_evaluations_", "n_splits_", "n_iter_", "stop_reason_", "refit_time_"),
    *("device_", "source_", "n_copies_", "n_samples_fit_"),
)
# By an estimator's class name, which is stored too.
FITTED_ATTRIBUTES = {
    "TableEncoder": ("n_features_in_", "categories_", "fill_"),
    "FeatureScaler": ("n_features_in_", "mean_", "scale_", "var_", "n_samples_seen_", "weights_"),
    "SVC": (*_SVM_ATTRIBUTES, "classes_", "class_weight_"),
    "SVR": _SVM_ATTRIBUTES,
    "SwarmSVC": (*_SEARCH_ATTRIBUTES, "classes_", "class_recall_"),
    "SwarmSVR": _SEARCH_ATTRIBUTES,
}
# With a callable kernel, a model also stores "kernel_probe": its values on a few support vectors.
# The attributes that model format 1 lacks.
VERSION_1_DEFAULTS = {"n_copies_": None, "weights_": None, "n_samples_fit_": None}
# Model format 1 stores the default options of scikit-learn's StandardScaler for it.
KINDS_WITHOUT_OPTIONS = ("FeatureScaler",)

# By a NamedTuple's class name: the stored key of each field, in the order of the fields.
RECORD_KEYS = {
    "Calibration": (
        *("slopes", "offsets", "n_classes"),
        *("inverse_temperature", "biases", "decision_offsets"),  # since model format 2
    ),
    "FeatureRange": ("low", "high", "dominant_excess", "row_count"),
    "FileRecord": (
        *("target", "labels", "base"),
        *("missing", "columns", "verbatim", "serial_numbers"),  # since model format 2
    ),
    "Trial": (
        *("candidate", "stage", "screened", "status", "scores", "score", "margin", "loss"),
        *("predictions", "intercepts", "violation", "roughness", "n_free", "steps", "seconds"),
        "unit_factors",  # since checkpoint format 2
    ),
    "Solution": (
        *("candidate", "coefficients", "products", "fullness", "n_free", "precise", "roughness"),
    ),
}
# A candidate is stored as the tuple (C, gamma, degree, coef0, epsilon, weight, setting).
# Checkpoint format 1 has no setting, and its trials have a key "costly" that nothing needs.


def encode_record(record: tuple[Any, ...]) -> dict[str, Any]:
    return dict(zip(RECORD_KEYS[type(record).__name__], record, strict=True))


def decode_record[T](record_type: type[T], stored: dict[str, Any]) -> T:
    """A field that an older version lacks takes its default."""
    fields = dict(zip(RECORD_KEYS[record_type.__name__], record_type._fields, strict=True))  # type: ignore[attr-defined]
    return record_type(**{fields[key]: value for key, value in stored.items() if key != "costly"})
