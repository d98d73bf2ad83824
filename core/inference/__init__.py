"""From a trained network to ONNX (`export`), and from ONNX to results (`runtime`)."""
