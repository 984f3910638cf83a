"""`to_onnx`, and the graph from decision values to labels and probabilities."""

import json
from typing import Any

import numpy as np
lazy from onnx import ModelProto

from jaxswarm.estimators.base import BaseKernelEstimator
from jaxswarm.estimators.fitted_model import FittedModel
from jaxswarm.estimators.onnx_export.features import (
    add_features,
    get_column_names,
    make_input_names,
)
from jaxswarm.estimators.onnx_export.kernels import ENTRY_BUILDERS, add_decision_values
from jaxswarm.formats.onnx_graph import GraphBuilder
from jaxswarm.model_selection.calibration import Calibration
from jaxswarm.runtime.errors import InputError
from jaxswarm.runtime.extras import import_extra
from jaxswarm.svm.pairs import compute_ovo_votes

# An alias is evaluated lazily, so inspecting the signature does not need the extra.
type OnnxModel = ModelProto


def _require_exportable(estimator: Any) -> FittedModel:
    if not isinstance(estimator, BaseKernelEstimator):
        name = type(estimator).__name__
        raise InputError(f"to_onnx takes jaxswarm's SVC, SVR, SwarmSVC or SwarmSVR; got {name}.")
    if (model := estimator.model_).preprocessors:
        raise InputError(
            "A model with a preprocessor cannot be exported, because ONNX holds no Python code. "
            "Export model.best_estimator_[-1], the SVM alone, and apply the earlier steps first.",
            "preprocessor",
        )
    if (name := model.svm.kernel.spec.name) not in ENTRY_BUILDERS:
        raise InputError(
            f"A model with a {name} kernel cannot be exported, because ONNX holds no Python code. "
            "Fit it with kernel='precomputed'; the graph then takes the kernel's values.",
            "kernel",
        )
    return model


def _convert_labels(classes: np.ndarray) -> np.ndarray:
    if classes.dtype.kind in "biuf":
        return classes
    labels = classes.tolist()
    if not all(isinstance(label, str) for label in labels):
        raise InputError(
            f"Labels of dtype {classes.dtype}, such as {labels[0]!r}, cannot be exported. ONNX "
            "takes numbers, booleans and strings."
        )
    return np.array(labels, object)


def _group_by_opponent(
    graph: GraphBuilder, values: str, class_count: int
) -> tuple[str, np.ndarray]:
    """From (n, pairs) to (n, classes, opponents), and signs: +1 for a pair's first class."""
    numbers = compute_ovo_votes(np.arange(class_count * (class_count - 1) // 2) + 1, class_count)[0]
    return graph.apply("Gather", values, np.abs(numbers).astype(int) - 1, axis=1), np.sign(numbers)


def _count_votes(graph: GraphBuilder, decisions: str, class_count: int) -> str:
    by_opponent, signs = _group_by_opponent(graph, decisions, class_count)
    is_loss = graph.apply("Xor", graph.apply("Greater", by_opponent, 0.0), signs > 0)
    return graph.sum_last_axis(graph.cast(graph.apply("Not", is_loss), float))


def _add_tie_breakers(graph: GraphBuilder, decisions: str, class_count: int) -> str:
    """The term that `compute_ovr_scores` adds to the votes."""
    by_opponent, signs = _group_by_opponent(graph, decisions, class_count)
    margins = graph.sum_last_axis(graph.apply("Mul", by_opponent, signs))
    divisors = graph.apply("Mul", graph.apply("Add", graph.apply("Abs", margins), 1.0), 3.0)
    return graph.apply("Div", margins, divisors)


def _add_logits(graph: GraphBuilder, decisions: str, calibration: Calibration) -> str:
    """`compute_log_probs`, before the normalisation."""
    odds = graph.apply(
        "Add", graph.apply("Mul", decisions, calibration.slopes), calibration.offsets
    )
    by_opponent, signs = _group_by_opponent(graph, odds, calibration.class_count)
    # The padding's zero adds the 1 of log(1 + Σ exp(−z)).
    exponents = graph.apply("Pad", graph.apply("Mul", by_opponent, -signs), [0, 0, 0, 0, 0, 1])
    coupled = graph.apply("ReduceLogSumExp", exponents, [2], keepdims=0)
    logits = graph.apply("Mul", coupled, -float(calibration.inverse_temperature))
    return graph.apply("Add", logits, calibration.biases)


def _add_class_outputs(
    graph: GraphBuilder, decisions: str, model: FittedModel, labels: np.ndarray
) -> None:
    if (calibration := model.calibration) is None:
        scores = _count_votes(graph, decisions, len(labels))
        if model.breaks_ties:
            scores = graph.apply("Add", scores, _add_tie_breakers(graph, decisions, len(labels)))
    else:
        logits = _add_logits(graph, decisions, calibration)
        scores = graph.apply("Add", logits, calibration.decision_offsets)
    winners = graph.apply("ArgMax", scores, axis=1, keepdims=0)
    graph.add_output("label", graph.apply("Gather", labels, winners), labels.dtype)
    if calibration is not None:
        graph.add_output("probabilities", graph.apply("Softmax", logits), float, [len(labels)])


def to_onnx(model: BaseKernelEstimator) -> OnnxModel:
    """Convert a fitted model to ONNX, so that it predicts without jaxswarm or JAX.

    The graph holds the encoding, imputation, scaling, kernel, voting, calibration and thresholds.
    It needs the ``onnx`` extra. See docs/onnx.md.

    Parameters
    ----------
    model : SVC, SVR, SwarmSVC or SwarmSVR

    Returns
    -------
    onnx.ModelProto
        Its input is the float64 matrix "X" or, for a table, one vector for each column: float64
        or string. Its outputs are "label" and, if calibrated, "probabilities"; or "prediction".

    Raises
    ------
    ValueError
        If ``model`` is not fitted, has a preprocessor or a callable kernel, or exceeds 2 GiB.

    Examples
    --------
    >>> from onnx.reference import ReferenceEvaluator
    >>> from jaxswarm import SVC
    >>> graph = to_onnx(SVC().fit([[0], [1], [4], [5]], [0, 0, 1, 1]))
    >>> ReferenceEvaluator(graph).run(["label"], {"X": np.array([[0.5], [4.5]])})
    [array([0, 1])]
    """
    import_extra("onnx", "onnx", "Exporting to ONNX")
    fitted, metadata = _require_exportable(model), {}
    output_names = ["prediction"] if fitted.classes is None else ["label", "probabilities"]
    column_names = get_column_names(model)
    input_names = None if column_names is None else make_input_names(column_names, output_names)
    graph = GraphBuilder(input_names or ())
    features = add_features(graph, model, fitted, input_names)
    decisions = add_decision_values(graph, features, fitted.svm)
    if fitted.classes is None:
        graph.add_output("prediction", graph.apply("Squeeze", decisions, [1]), float)
    else:
        _add_class_outputs(graph, decisions, fitted, labels := _convert_labels(fitted.classes))
        metadata["classes"] = json.dumps(labels.tolist())
    return graph.build_model(type(model).__name__, metadata)
