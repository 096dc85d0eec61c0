"""Shipped data: the parameter set, substrates and plant presets."""
