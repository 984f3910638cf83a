"""A fitted model as an ONNX graph. All arithmetic is in float64, with standard operators."""
