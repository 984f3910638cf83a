"""`jaxswarm predict`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxswarm.cli.arguments import parse_read_options, validate_outputs
from jaxswarm.cli.options import FileOptions, PredictOutput
from jaxswarm.cli.output import print_message
from jaxswarm.cli.writers import FORMULA_NOTE, Batches, make_label_cells, write_table
from jaxswarm.estimators.fitted_model import FittedModel, transform_features
from jaxswarm.estimators.loading import load
from jaxswarm.model_selection.calibration import predict_classes
from jaxswarm.readers import prediction
from jaxswarm.readers.columns import Cells
from jaxswarm.runtime.diagnostics import collect_diagnostics
from jaxswarm.runtime.progress import show_progress
lazy from jaxswarm.runtime.devices import find_device


def _predict_columns(model: FittedModel, X: np.ndarray, class_names: Sequence[str]) -> list[Cells]:
    """The predictions, and any probabilities."""
    if (classes := model.classes) is None:
        return [model.predict(X)]
    if model.calibration is None:
        codes, probabilities = np.searchsorted(classes, model.predict(X)), []
    else:
        log_probs = model.predict_log_proba(X)
        codes, probabilities = predict_classes(log_probs, model.calibration), [*np.exp(log_probs).T]
    return [make_label_cells(codes, classes, class_names), *probabilities]


def run_predict(
    model_path: Path, path: Path, options: FileOptions, output: PredictOutput, device: str | None
) -> None:
    validate_outputs([output.path], [model_path, path])
    estimator, notes, keep = load(model_path), Counter[str](), output.keep or []
    model, schema = estimator.model_, prediction.get_model_schema(estimator)
    model = model if device is None else model._replace(device=find_device(device))
    class_names, read_options = schema.record.class_names, parse_read_options(options)
    probability_names = [f"probability_{n}" for n in class_names if model.calibration is not None]
    names = ["prediction", *probability_names, *keep]

    def predict_batches() -> Batches:
        row_count = 0
        with show_progress("predicting", "rows", enabled=bool(output.path)) as update:
            for X, kept in prediction.read_batches(path, schema, read_options, keep, notes):
                columns = _predict_columns(
                    model, transform_features(estimator, model, X), class_names
                )
                yield [*columns, *(column.text for column in kept)]
                update(completed=(row_count := row_count + X.shape[0]))
        if not row_count:
            yield [np.zeros(0)] * len(names)

    with collect_diagnostics() as diagnostics:
        notes[FORMULA_NOTE] = write_table(output.path, names, predict_batches(), output.verbatim)
    for note in [*prediction.format_notes(notes), *dict.fromkeys(diagnostics)]:
        print_message(f"Note: {note}")
