"""Readers of data files and bundled datasets, which give tables of features and targets."""
