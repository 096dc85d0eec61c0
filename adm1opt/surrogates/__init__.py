"""Trained networks as ONNX graphs and OMLT blocks."""
