"""Hyperparameter search: which candidates are evaluated, and which one is selected."""
