"""`jaxswarm export`."""

import shlex
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from jaxswarm.cli.arguments import parse_read_options, validate_outputs
from jaxswarm.cli.options import ExportOutput, FileOptions
from jaxswarm.cli.output import print_result
from jaxswarm.estimators.fitted_model import encode_features
from jaxswarm.estimators.libsvm_export import convert_to_libsvm, get_feature_scaling
from jaxswarm.estimators.loading import load
from jaxswarm.estimators.onnx_export.model import to_onnx
from jaxswarm.formats import libsvm
from jaxswarm.formats.atomic import atomic_write
from jaxswarm.readers import prediction
from jaxswarm.readers.source import format_names
from jaxswarm.runtime.errors import InputError


def _export_rows(estimator: Any, source: Path, options: FileOptions, path: Path) -> list[str]:
    """Write the rows encoded but not scaled, with label 0. Return notes for the user."""
    schema, notes = prediction.get_model_schema(estimator), Counter[str]()
    with atomic_write(path) as file:
        for X, _ in prediction.read_batches(source, schema, parse_read_options(options), [], notes):
            labels = np.zeros((X.shape[0], 1), int)
            file.writelines(
                libsvm.format_data(labels, encode_features(estimator, estimator.model_, X))
            )
    return prediction.format_notes(notes)


def _export_onnx(model_path: Path, prefix: Path, as_json: bool) -> None:
    path = prefix if prefix.suffix.lower() == ".onnx" else Path(f"{prefix}.onnx")
    validate_outputs([path], [model_path])
    exported = to_onnx(load(model_path))
    with atomic_write(path, binary=True) as file:
        file.write(exported.SerializeToString())
    inputs, outputs = ([t.name for t in ts] for ts in (exported.graph.input, exported.graph.output))
    lines = [
        ("Wrote", str(path)),
        ("Inputs", format_names(inputs)),
        ("Outputs", format_names(outputs)),
    ]
    summary = {"model_file": str(path), "inputs": inputs, "outputs": outputs, "notes": []}
    print_result(summary, lines, as_json)


def _export_libsvm(
    model_path: Path, prefix: Path, rows: Path | None, options: FileOptions, as_json: bool
) -> None:
    paths = {kind: Path(f"{prefix}.{kind}") for kind in ("model", "range", *["rows"] * bool(rows))}
    validate_outputs(list(paths.values()), [model_path, rows])
    exported = convert_to_libsvm((estimator := load(model_path)).model_)
    notes = _export_rows(estimator, rows, options, paths["rows"]) if rows else []
    with atomic_write(paths["model"]) as model_file, atomic_write(paths["range"]) as range_file:
        model_file.writelines(libsvm.format_model(exported))
        range_file.writelines(libsvm.format_ranges(*get_feature_scaling(estimator.model_)))

    schema = prediction.get_model_schema(estimator)
    if not rows and (schema.names or schema.record.index_base == 0):
        notes.append("LIBSVM needs rows with this model's encoding and indices. Use --rows.")
    if exported.slopes is not None and len(exported.labels) > 2:
        notes.append("LIBSVM couples pairwise probabilities differently, so near ties may differ.")
    if exported.offsets is not None and exported.offsets.any():
        notes.append("`svm-predict -b 1` predicts the most probable class, ignoring the threshold.")
    labels = dict(zip(map(str, exported.labels), schema.record.class_names, strict=True))
    quoted = {kind: shlex.quote(str(path)) for kind, path in paths.items()}
    lines = [
        ("Wrote", ", ".join(map(str, paths.values()))),
        ("Labels", ", ".join(f"{number} is {name!r}" for number, name in labels.items())),
        ("To predict", f"svm-scale -r {quoted['range']} {quoted.get('rows', 'FILE')} > scaled"),
        ("", f"svm-predict scaled {quoted['model']} predictions"),
        *(("Note", note) for note in notes),
    ]
    summary = {f"{kind}_file": str(path) for kind, path in paths.items()}
    print_result(summary | {"labels": labels, "notes": notes}, lines, as_json)


def run_export(model_path: Path, options: FileOptions, output: ExportOutput, as_json: bool) -> None:
    prefix = output.prefix or model_path.parent / model_path.stem
    default_format = "onnx" if output.prefix and prefix.suffix.lower() == ".onnx" else "libsvm"
    if (output.format or default_format) == "libsvm":
        _export_libsvm(model_path, prefix, output.rows, options, as_json)
    elif output.rows:
        raise InputError("--rows needs --format libsvm. An ONNX model encodes its rows itself.")
    else:
        _export_onnx(model_path, prefix, as_json)
