"""Splits, scorers, calibration, diagnostics and nested scores. It imports no estimator."""
