"""The window classifier: its geometry, architectures and model file."""
