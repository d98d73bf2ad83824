"""Pretrained cross-encoders, run in ONNX Runtime."""
