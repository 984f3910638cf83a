"""Tune kernel SVMs in seconds: a batched particle swarm over a batched solver, in JAX."""

# Lazy, so that the command can print its help without importing JAX.
lazy from jaxswarm.estimators.loading import load
lazy from jaxswarm.estimators.onnx_export.model import to_onnx
lazy from jaxswarm.estimators.trainable import SVC, SVR, SwarmSVC, SwarmSVR
lazy from jaxswarm.model_selection.fit_batch import fit_batch
lazy from jaxswarm.model_selection.nested import nested_score, nested_score_batch
lazy from jaxswarm.model_selection.score_candidates import score_candidates
lazy from jaxswarm.report.importance_plot import plot_importances
lazy from jaxswarm.report.plots import (
    plot_boundary,
    plot_confusion,
    plot_progress,
    plot_residuals,
    plot_search,
)
lazy from jaxswarm.runtime.errors import DiagnosisWarning
lazy from jaxswarm.swarm.minimize import minimize
lazy from jaxswarm.swarm.space import Categorical, Integer, Log

__all__ = [
    "SVC",
    "SVR",
    "Categorical",
    "DiagnosisWarning",
    "Integer",
    "Log",
    "SwarmSVC",
    "SwarmSVR",
    "fit_batch",
    "load",
    "minimize",
    "nested_score",
    "nested_score_batch",
    "plot_boundary",
    "plot_confusion",
    "plot_importances",
    "plot_progress",
    "plot_residuals",
    "plot_search",
    "score_candidates",
    "to_onnx",
]
