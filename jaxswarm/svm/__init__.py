"""The dual SVM solver, its kernels and prediction, in JAX."""
