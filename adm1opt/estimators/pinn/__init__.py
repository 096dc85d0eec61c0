"""Whole-record estimation with physics-informed neural networks."""
